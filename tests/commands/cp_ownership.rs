//! Whose a copy is, and the little that root does for it. Each test runs in a box and, with `--user`, on this machine.

use crate::shell::*;
use crate::trees::*;

/// In scripts, `$R` is the root of where the copy goes, `$U` the agent's uid there, and `$TO` what stands before a path.
fn both_ways(test: impl Fn(&str, &str)) {
    in_box_with(&["busybox"], || {
        cached_chroot();
        sh("mkdir -p src/sub box/opt; echo secret > src/sub/key; chmod 600 src/sub/key; echo x > f");
        test(&format!("R=/srv/box U={BOX_AGENT} TO=cmd:box:; cp() {{ {TO_BOX} \"$@\"; }};"), &BOX_AGENT.to_string());
        test(&format!("R= U={AGENT} TO=; cp() {{ {CP} --user agent \"$@\"; }};"), &AGENT.to_string());
    });
}

#[test]
fn every_new_directory_is_the_agents_and_no_ancestor_outside_the_home_changes() {
    both_ways(|x, uid| {
        let others = format!("{x} stat -c '%U %a' $R/ $R/home $R/etc $R/opt");
        let before = sh(&others);
        sh(&format!(
            "{x} umask 077; cp src ${{TO}}/opt/a/b/c; cp src/. $TO$H; cp f src ${{TO}}/etc; cp src/sub/key ${{TO}}/var/lib/x/"
        ));
        assert_eq!(
            sh(&format!("{x} find $R/opt/a $R$H $R/etc/{{f,src}} $R/var/lib/x -printf '%U:%G\\n' | sort -u")),
            format!("{uid}:{uid}")
        );
        assert_eq!(sh(&format!("{x} stat -c %a $R/opt/a $R/opt/a/b $R/opt/a/b/c/sub/key | xargs")), "755 755 600");
        assert_eq!(sh(&others), before);
        assert_eq!(report(&format!("{x} sleep 0.05; cp f src ${{TO}}/etc"), 0).counts(), [0, 2, 0]);
        assert_eq!(
            sh(&format!(
                "{x} echo y >> f; cp f ${{TO}}/etc >/dev/null; cmp f $R/etc/f; stat -c %u $R/etc/f; ls -A $R/etc | grep -c boxhome || true"
            )),
            format!("{uid}\n0")
        );
    });
}

#[test]
fn roots_directories_on_the_way_through_the_home_are_chowned_and_no_others() {
    both_ways(|x, uid| {
        sh(&format!(
            "{x} mkdir -p $R$H/{{.codex/sessions,sub/untouched,other,tar/deep}}; touch $R$H/sub/{{key,beside}}; chown root $R$H; chmod 700 $R$H/.codex"
        ));
        sh(&format!(
            "{x} cp f $TO$H/.codex/sessions/2026/; cp src/. $TO$H; tar -c --transform s,^,tar/deep/, f | cp - $TO$H"
        ));
        assert_eq!(
            sh(&format!("{x} cd $R$H; find ! -uid {uid} | sort | xargs")),
            "./other ./sub/beside ./sub/untouched"
        );
    });
}

#[test]
fn a_destination_that_exists_keeps_its_owner_and_mode() {
    both_ways(|x, uid| {
        sh(&format!(
            "{x} chmod 700 src; mkdir $R/opt/{{volume,shut}}; install -d -m 777 $R/opt/open $R$H/open; install -d -m 2770 -g $U $R/opt/group; mount -t tmpfs none $R/opt/volume"
        ));
        for place in ["/opt/open", "$H/open", "/opt/group", "/opt/volume"] {
            let top = format!("{x} stat -c '%u %a %d:%i' $R{place}");
            let before = sh(&top);
            assert_eq!(
                report(&format!("{x} touch -d 2001-01-01 src; cp src/. ${{TO}}{place} --delete"), 0).all(),
                [""; 0]
            );
            assert_eq!(
                (sh(&top), sh(&format!("{x} stat -c %u $R{place}/sub/key; find $R{place} -maxdepth 0 -mtime +1"))),
                (before, uid.into())
            );
        }
        assert_eq!(sh(&format!("{x} stat -c %a $R/opt/group/sub")), "2755");
        let refused = format!("{x} cp src/. ${{TO}}/opt/shut");
        report(&refused, 1).only_error("wrong-owner", "/opt/shut").is_cured_for(&refused);
    });
}

#[test]
fn a_symlink_that_the_agent_planted_gains_it_nothing() {
    both_ways(|x, _| {
        sh(&format!("{x} mkdir -p $R/opt/canary $R/opt/work; echo safe > $R/opt/canary/f; chown $U $R/opt/work; cd $R$H
            ln -s /opt/canary directory; ln -s /opt/canary/f file; ln -s /opt/canary/new/x dangling; ln -s /opt/canary sub; ln -s ../canary $R/opt/work/link"));
        let canary = format!("{x} find $R/opt/canary -printf '%p %U %m %s %C@\\n'");
        let before = sh(&canary);
        for to in ["$H/directory", "$H/directory/", "$H/directory/new/", "$H/file", "$H/dangling", "/opt/work/link/f"] {
            for source in ["f", "src"] {
                assert_ne!(run(&format!("{x} cp {source} ${{TO}}{to}")).status, 0, "{source} {to}");
                assert_eq!(
                    run(&format!("{x} cp --user root {source} ${{TO}}{to}").replace("--user agent", "")).status,
                    2,
                    "{source} {to}"
                );
            }
        }
        sh(&format!("{x} cp src/. $TO$H"));
        assert_eq!(sh(&canary), before);
    });
}

#[test]
fn a_protected_path_is_refused_and_root_can_install_it() {
    both_ways(|x, _| {
        sh(&format!(
            "{x} echo 'protected = [\"/etc/tool/policy\", \"~/sub/key\"]' > $R/etc/boxhome.toml; mkdir $R$H/sub"
        ));
        let before = sh(&format!("{x} ls -A $R/etc"));
        for operands in [
            "f ${TO}/etc/tool/policy",
            "src ${TO}/etc/tool/policy/x",
            "f ${TO}/etc/tool/other",
            "f $TO$H/sub/key",
            "f ${TO}/etc/passwd",
            "f ${TO}/etc/sudoers.d/x",
        ] {
            report(&format!("{x} cp {operands}"), 2).failed_with("refused", &["--user root"]);
        }
        report(&format!("{x} cp src/. $TO$H"), 1).only_error("unsafe-entry", "~/sub/key").says(&["protects"]);
        assert_eq!(sh(&format!("{x} ls -A $R/etc; ls $R$H/sub")), before);
        sh(&format!("{x} cp f $TO$H/sub/; cp --user root f ${{TO}}/etc/tool/policy").replace("--user agent", ""));
        assert_eq!(sh(&format!("{x} stat -c %u $R/etc/tool $R/etc/tool/policy $R$H/sub | xargs")), "0 0 0");
    });
}

#[test]
fn a_mount_in_the_home_is_chowned_only_if_it_is_fresh_or_the_contracts() {
    both_ways(|x, uid| {
        sh(&format!(
            "{x} cd $R$H; for at in fresh .codex hosts; do mkdir $at; mount -t tmpfs -o mode=755 none $at; done; mkdir .codex/sessions hosts/data"
        ));
        sh(&format!("{x} cp f $TO$H/fresh/; cp f $TO$H/.codex/sessions/"));
        report(&format!("{x} cp src/. $TO$H/hosts/data"), 1).only_error("wrong-owner", "~/hosts/data");
        assert_eq!(
            sh(&format!("{x} cd $R$H; stat -c %u fresh .codex .codex/sessions hosts hosts/data | xargs")),
            format!("{uid} {uid} {uid} 0 0")
        );
    });
}

#[test]
fn a_box_is_read_as_the_agent_and_what_comes_back_is_the_callers() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        sh(&format!(
            "cd box$H; mkdir out; echo x > out/f; ln -s /etc/secret out/link; ln -s /etc/secret top; chown -hR {BOX_AGENT} .; install -m 600 /etc/passwd /srv/box/etc/secret"
        ));
        report(&format!("{TO_BOX} cmd:box:out back"), 0).finding("outside-link", "/srv/back/link");
        assert_eq!((owners("back"), sh("readlink back/link")), ("0".into(), "/etc/secret".into()));
        report(&format!("{TO_BOX} -L cmd:box:top got"), 1).only_error("copy-failed", "~/top");
        report(&format!("{TO_BOX} cmd:box:top got"), 2).failed_with("refused", &["a symlink that the box chose"]);
        report(&format!("{TO_BOX} cmd:box:~agent/out got"), 2).failed_with("usage", &["names a home by its user"]);
        sh(&format!("test ! -e got; {TO_BOX} --user root cmd:box:/etc/secret got; cmp got /etc/passwd"));
    });
}

#[test]
fn root_reads_through_no_symlink_that_another_could_have_made() {
    in_box(|| {
        sh("mkdir -m 700 secrets; echo x > secrets/key; tar -cf secrets/a.tar secrets/key");
        agent("ln -s /srv/secrets link");
        for command in [
            "cp $H/link/key $H/got --user agent",
            "cp $H/link/. got",
            "cp -L $H/link got",
            "pack $H/link -o got",
            "pack secrets -o $H/link/got",
            "unpack $H/link/a.tar got",
        ] {
            report(&format!("boxhome {command} --json"), 2)
                .failed_with("refused", &["/home/agent/link", "/srv/secrets"]);
        }
        sh("ln -s $H /tmp/shared; chown -h node /tmp/shared");
        report(&as_agent(&format!("{CP} /etc/passwd /tmp/shared/x")), 2).failed_with("refused", &["/tmp/shared"]);
    });
}

#[test]
fn root_chowns_no_directory_that_is_excluded_and_no_program_that_it_runs() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        sh("mkdir box$H/keep; touch tool");
        craft("add('keep/f')");
        sh(&format!("{TO_BOX} - cmd:box:~ --exclude keep < a.tar"));
        assert_eq!(owners("box$H/keep"), "0");
        for path in ["/usr/local/bin/boxhome", "/etc/subuid"] {
            report(&format!("{TO_BOX} tool cmd:box:{path}"), 2).failed_with("refused", &["--user root"]);
        }
    });
}

#[test]
fn root_chowns_nothing_to_the_agent_that_root_runs_or_obeys() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        sh("mkdir src; touch f src/f; tar -cf a.tar f; cd box; mkdir -p etc/{profile.d,app} usr/lib opt/{tool/bin,hooks,view} data/cron
            touch etc/app.conf opt/hooks/a.sh; install -m 755 /dev/null entrypoint.sh
            ln -s /opt/hooks/a.sh etc/profile.d/a.sh; ln -s /data/cron etc/cron.d; mount --bind etc opt/view
            sed -i s,PATH=,PATH=/opt/tool/bin:/opt/later/bin:, /opt/bin/enter");
        sh(&format!("{TO_BOX} f cmd:box:~"));
        let state = || stamps("box/{etc,usr,opt,root,data,bin,entrypoint.sh}");
        let before = state();
        for operands in [
            "f cmd:box:/etc/profile.d/",
            "f cmd:box:/etc/profile.d/a.sh",
            "f cmd:box:/etc/ld.so.conf.d/x.conf",
            "f cmd:box:/etc/cron.d/job",
            "f cmd:box:/etc/crontab",
            "f cmd:box:/etc/app/",
            "f cmd:box:/etc/app.conf",
            "f cmd:box:/opt/view/profile.d/",
            "src cmd:box:/etc/systemd/system/x.service.d",
            "src cmd:box:/usr/lib",
            "src cmd:box:/var/spool",
            "f cmd:box:/var/spool/cron/crontabs/root",
            "f cmd:box:/usr/local/bin/ls",
            "f cmd:box:/usr/local/sbin/",
            "f cmd:box:/opt/tool/bin/",
            "src cmd:box:/opt/tool/lib",
            "src cmd:box:/opt/later",
            "f cmd:box:/root/.bashrc",
            "f cmd:box:/entrypoint.sh",
            "- cmd:box:/etc/sudoers.d < a.tar",
        ] {
            for flag in ["", "--dry-run"] {
                report(&format!("{TO_BOX} {flag} {operands}"), 2)
                    .failed_with("refused", &["become root", "--user root"]);
            }
        }
        for command in ["unpack a.tar", "push src"] {
            report(&format!("boxhome {command} cmd:box:/etc/cron.daily --json --rsh enter"), 2)
                .failed_with("refused", &["--user root"]);
        }
        assert_eq!(state(), before);
        report(&format!("{CP} --user agent f /etc/profile.d/f.sh"), 2).failed_with("refused", &["--user root"]);

        sh(&format!(
            "{TO_BOX} --user root f cmd:box:/etc/profile.d/; {TO_BOX} f cmd:box:/var/spool/app/; {TO_BOX} src cmd:box:/opt/later/data"
        ));
        assert_eq!(
            sh("cd box; stat -c %u etc/profile.d/f var/spool opt/later var/spool/app opt/later/data | xargs"),
            format!("0 0 0 {BOX_AGENT} {BOX_AGENT}")
        );
    });
}

#[test]
fn policy_that_the_agent_could_change_is_pointed_out() {
    in_box(|| {
        sh("install -m 666 /dev/null open; touch shut");
        assert_eq!(report(&format!("{CP} --user root shut /etc/policy/"), 0).all(), [""; 0]);
        report(&format!("{CP} --user root open /etc/policy/"), 0).finding("protected-writable", "/etc/policy/open");
        report(&format!("{CP} --user root shut $H"), 0).finding("protected-writable", "~/shut").says(&["replace"]);
    });
}

#[test]
fn a_worker_that_the_agent_stops_or_kills_fails_the_copy_and_hangs_nothing() {
    in_box(|| {
        for signal in ["STOP", "KILL"] {
            let copy = format!(
                "rm -f pipe; mkfifo pipe; {CP} --user agent - $H/f < pipe & exec 3> pipe; head -c 4M /dev/urandom >&3
                 as-agent kill -{signal} $(pgrep -P $!); head -c 9M /dev/urandom >&3; exec 3>&-; wait $!"
            );
            report(&copy, 1).failed_with("connection-lost", &["the process that writes as agent"]);
            assert_eq!(sh("ls -A $H; pgrep boxhome || true"), "");
        }
    });
}

#[test]
fn root_writes_named_files_and_symlinks_where_only_it_can() {
    both_ways(|x, uid| {
        sh(
            "rm -f l; ln -s /etc/hosts l; echo data > holes; truncate -s 9M holes; chmod 4755 holes; touch -d 2001-01-01 f",
        );
        let copy = format!("{x} umask 077; cp f l holes ${{TO}}/opt");
        let first = report(&copy, 0);
        first.finding("skipped-privileged", "/opt/holes");
        first.finding("outside-link", "/opt/l");
        assert_eq!([first.counts(), report(&copy, 0).counts()], [[3, 0, 0], [0, 3, 0]]);
        assert_eq!(
            sh(&format!("{x} cmp holes $R/opt/holes; cd $R/opt; (stat -c '%u %a' l holes; date -r f +%Y) | xargs")),
            format!("{uid} 777 {uid} 755 2001")
        );
        assert_eq!(sh(&format!("{x} find $R/opt/holes -printf '%k\\n' | awk '$1 > 1000'")), "", "the hole is kept");

        sh("ln -sfn elsewhere l; touch -d 2002-01-01 f; chmod 700 holes");
        assert_eq!(report(&copy, 0).counts(), [2, 1, 0]);
        assert_eq!(
            sh(&format!(
                "{x} cd $R/opt; (readlink l; date -r f +%Y; stat -c %a holes; ls -A | grep box) | xargs || true"
            )),
            "elsewhere 2002 700"
        );
        assert_eq!(
            sh(&format!("{x} chmod 600 $R/opt/f; echo new | cp - ${{TO}}/opt/f > /dev/null; stat -c %a $R/opt/f")),
            "600"
        );
    });
}

#[test]
fn root_replaces_no_directory_and_writes_through_no_other_name() {
    both_ways(|x, _| {
        sh(&format!("{x} touch dir; mkdir $R/opt/dir; echo safe > $R/opt/canary; ln $R/opt/canary $R/opt/f"));
        report(&format!("{x} cp f dir ${{TO}}/opt"), 1).only_error("wrong-type", "/opt/dir");
        assert_eq!(sh(&format!("{x} cd $R/opt; (cat f canary; stat -c %u canary dir) | xargs")), "x safe 0 0");
    });
}
