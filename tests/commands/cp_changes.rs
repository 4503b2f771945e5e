//! A second copy: what is sent again, replaced, deleted and kept.

use std::collections::BTreeSet;

use crate::shell::*;
use crate::trees::*;

#[test]
fn only_what_changed_is_sent_even_if_its_size_and_time_did_not() {
    in_box(|| {
        sh("mkdir -p src/sub; echo aaa | tee src/{f,g,sub/h}; ln -s f src/l; ln src/g src/same");
        sh("touch -d '1 hour ago' src/{f,g,sub/h}; sleep 0.05");
        let again = format!("{CP} src/. out");
        assert_eq!(report(&again, 0).counts(), [5, 0, 0]);
        let before = stamps("out");
        assert_eq!((report(&again, 0).counts(), stamps("out")), ([0, 5, 0], before));
        for (change, written) in [
            ("echo more >> src/sub/h", 1),
            ("touch -r src/f time; echo bbb > src/f; touch -r time src/f", 1),
            ("touch -d yesterday src/f", 0),
            ("chmod 755 src/f; chmod 700 src/sub", 1),
            ("ln -sfn g src/l", 1),
            ("echo ccc > src/g", 2),
            ("chown node out/f", 1),
        ] {
            sh(&format!("{change}; sleep 0.05"));
            assert_eq!(report(&again, 0).count("files"), written, "{change}");
            assert_eq!(shape("out"), shape("src"), "{change}");
        }
        // A time that was set proves nothing, on either side.
        sh("echo zzz > out/f; touch -r src/f out/f");
        assert_eq!(
            [report(&again, 0).count("files"), report(&format!("{again} --checksum"), 0).count("files")],
            [1, 0]
        );
    });
}

#[test]
fn a_file_is_replaced_and_never_changed_through_another_name() {
    in_box(|| {
        sh(
            "mkdir src out; echo newer > src/f; echo same | tee src/g outside-g; echo old > outside-f; ln outside-f out/f; ln outside-g out/g; touch -d 2001-01-01 src/g",
        );
        let outside = "cat outside-*; stat -c '%a %Y' outside-*";
        let before = sh(outside);
        assert_eq!((sh("boxhome cp -q src/. out; cat out/f"), sh(outside)), ("newer".into(), before));
    });
}

#[test]
fn an_entry_may_change_its_kind_but_a_full_directory_gives_way_only_to_delete() {
    in_box(|| {
        sh("mkdir -p elsewhere src/{was-file,was-link} out/{was-empty,was-full/deep}; touch out/was-file out/was-full/deep/f
            touch src/{was-file/f,was-link/f,was-empty,was-full,is-file}; ln -s ../elsewhere out/was-link; ln -s ../elsewhere/x out/is-file");
        let copied = report(&format!("{CP} src/. out"), 1);
        copied.only_error("wrong-type", "/srv/out/was-full").says(&["--delete"]);
        copied.finding("wrong-type", "/srv/out/was-link").has("severity", "warning");
        assert_eq!((names("elsewhere"), names("out/was-full")), ("".into(), "deep deep/f".into()));
        assert_eq!(report(&format!("{CP} src/. out --delete"), 0).counts(), [1, 4, 3]);
        assert_eq!(shape("out"), shape("src"));
    });
}

#[test]
fn delete_acts_below_the_copied_directories_and_keeps_what_is_excluded_protected_or_mounted() {
    in_box(|| {
        sh(
            "mkdir -p src/a outside; touch src/a/f outside/f; echo 'protected = [\"~/w/src/policy/rules\"]' > /etc/boxhome.toml",
        );
        agent("mkdir -p w/src/{a/cache,old/deep,frozen,policy,volume,above/volume}; cd w; touch sibling; cd src
            touch a/{extra,x.log,cache/c} old/deep/{f,y.log} frozen/f policy/{rules,other} bound; chmod 555 frozen; ln -s /srv/outside link");
        sh(
            "for at in volume above/volume; do mount -t tmpfs none $H/w/src/$at; touch $H/w/src/$at/kept; done; mount --bind outside/f $H/w/src/bound",
        );
        let copy = format!("{CP} --user agent src $H/w --delete --exclude '*.log' --exclude /a/cache");
        let before = stamps("$H");
        let dry = report(&format!("{copy} --dry-run"), 0);
        assert_eq!((dry.counts(), stamps("$H")), ([1, 0, 6], before));
        assert_eq!(dry.0["summary"]["changes"][0], serde_json::json!({"path": full("~/w/src/a/f"), "deleted": false}));
        assert_eq!(report(&copy, 0).counts(), [1, 0, 6]);
        let kept = "a a/cache a/cache/c a/f a/x.log above above/volume above/volume/kept bound old old/deep old/deep/y.log policy policy/rules volume volume/kept";
        assert_eq!(
            (names("$H/w/src"), names("outside"), sh("ls $H/w | xargs")),
            (kept.into(), "f".into(), "sibling src".into())
        );
    });
}

#[test]
fn another_letter_case_neither_gets_a_copy_deleted_nor_gets_past_a_rule() {
    in_box_with(&["mkfs.exfat", "mount.exfat-fuse"], || {
        sh("truncate -s 8M disk; mkfs.exfat disk; mkdir out; mount -o loop -t exfat-fuse disk out
            mkdir -p out/w/{lib,.git,Cache} src/Lib; touch out/w/{lib/stale,.git/config,readme} src/{Lib/1,README}");
        let copy = format!("{CP} src/. out/w --delete --exclude .git --exclude cache");
        report(&copy, 0);
        let copied = ".git .git/config cache lib lib/1 readme";
        assert_eq!(names("out/w").to_lowercase().split(' ').collect::<BTreeSet<_>>(), copied.split(' ').collect());

        sh("mkdir src/.GIT; echo planted > src/.GIT/config");
        report(&copy, 1).finding("unsafe-entry", "/srv/out/w/.GIT").says(&["ignores letter case"]);
        report(&format!("{CP} src/. out/new --exclude .git"), 1);
        assert_eq!(sh("cat out/w/.git/config; find out/new -iname .git"), "");
        report(&format!("{CP} src/. out/new --exclude .git --exclude '!.GIT'"), 0);

        sh("mkdir plain; touch plain/readme");
        report(&format!("{CP} src/. plain --delete --exclude .git"), 0);
        assert_eq!(names("plain"), names("src"));
    });
}

#[test]
fn nothing_is_deleted_after_a_transfer_that_was_not_whole() {
    in_box(|| {
        agent(
            "mkdir -p src/shut out/{shut,is-file/deep}; touch src/is-file out/extra out/shut/f; tar -C src -cf a.tar .; chmod 0 src/shut",
        );
        let before = names("$H/out");
        report(&as_agent(&format!("{CP} src/. out --delete")), 1).finding("copy-failed", "~/src/shut");
        report(&as_agent(&format!("head -c 1536 a.tar | {CP} - out --delete")), 1)
            .failed_with("bad-archive", &["marker"]);
        assert_eq!(names("$H/out"), before);
    });
}

#[test]
fn a_dry_run_counts_what_the_real_run_does_and_makes_nothing() {
    in_box(|| {
        awkward_tree();
        for copy in [
            format!("{CP} --user agent src /opt/new/place"),
            format!("{CP} --user agent src/large /etc/large"),
            format!("tar -c src | {CP} - out"),
        ] {
            let before = listing("/srv /etc /opt -maxdepth 1");
            let dry = report(&format!("{copy} --dry-run"), 0);
            assert_eq!(listing("/srv /etc /opt -maxdepth 1"), before);
            let real = report(&copy, 0);
            assert_eq!((dry.counts(), dry.count("bytes")), (real.counts(), real.count("bytes")), "{copy}");
        }
        assert_eq!(sh("echo x > f; boxhome cp -n f g"), "write  /srv/g\nok: would copy 1 file (2 B)");
    });
}

#[test]
fn read_only_directories_are_updated_and_chmod_is_remembered() {
    in_box(|| {
        agent(
            "mkdir -p src/mod/deep; echo 1 > src/mod/deep/f; chmod -R a-w src/mod; boxhome cp src out; chmod u+w src/mod/deep/f; echo 22 > src/mod/deep/f",
        );
        assert_eq!(report(&as_agent(&format!("{CP} src/. out")), 0).all(), [""; 0]);
        assert_eq!(shape("$H/out"), shape("$H/src"));
        let private = as_agent(&format!("{CP} src/. private --chmod 600"));
        assert_eq!([report(&private, 0).counts(), report(&private, 0).counts()], [[1, 0, 0], [0, 1, 0]]);
        assert_eq!([mode("~/private/mod"), mode("~/private/mod/deep/f")], [0o700, 0o600]);
    });
}

#[test]
fn two_releases_with_one_fixed_time_are_told_apart() {
    in_box(|| {
        sh("mkdir v1 v2; echo 1.0.1 > v1/V; echo 1.0.2 > v2/V; touch -d 1985-10-26 v?/V; boxhome cp v1/. app");
        assert_eq!(report(&format!("{CP} v2/. app"), 0).counts(), [1, 0, 0]);
        sh("touch -d '2020-01-01 00:00:00.5' v?/V; boxhome cp v1/V app/V; boxhome cp v2/V app/V; cmp v2/V app/V");
        sh("sleep 0.05; boxhome cp v1/. app; boxhome cp v2/. app; cmp v2/V app/V");
    });
}

#[test]
fn two_files_just_written_in_one_tick_are_told_apart() {
    in_box(|| {
        // A time ahead stays recent, however slow the machine is.
        sh("mkdir v1 v2; echo 1 > v1/V; echo 2 > v2/V; touch -d '+1 hour' v?/V; sleep 0.05; boxhome cp v1/. app");
        assert_eq!(report(&format!("{CP} v2/. app"), 0).counts(), [1, 0, 0]);
        assert_eq!((report(&format!("{CP} v2/. app"), 0).counts(), sh("cat app/V")), ([0, 1, 0], "2".into()));
    });
}

#[test]
fn what_a_mistyped_command_would_destroy_is_kept() {
    in_box_with(&["busybox"], || {
        cached_chroot();
        sh("mkdir src out victim; touch src/f victim/v box$H/kept; echo precious > out/src; ln -s victim link");
        report(&format!("{CP} src out"), 1).finding("wrong-type", "/srv/out/src");
        report(&format!("{TO_BOX} src/. cmd:box: --delete"), 2).failed_with("usage", &["variable", "cmd:box:~"]);
        report(&format!("{TO_BOX} cmd:box:~/. link --delete"), 2).failed_with("refused", &["/srv/victim"]);
        assert_eq!(sh("cat out/src; ls victim box$H | xargs"), "precious\nbox/home/agent: kept victim: v");
        sh("install -m 600 /dev/null token; echo secret | boxhome cp - token");
        assert_eq!(mode("token"), 0o600);
        sh("echo open | boxhome cp - token --chmod 644");
        assert_eq!(mode("token"), 0o644);
    });
}
