//! `exec` and the personas, beside Debian's own gosu and tini.

use crate::shell::*;
use crate::starting::*;

fn link(name: &str) {
    sh(&format!("ln -s boxhome /opt/bin/{name}"));
}

/// `{}` in the line stands for the tool. Returns what both printed.
#[track_caller]
fn agree(line: &str, theirs: &str, ours: &str) -> String {
    let (theirs, ours) = (run(&line.replace("{}", theirs)), run(&line.replace("{}", ours)));
    let told = |ran: &Ran| (ran.status, ran.out.clone(), ran.err.is_empty());
    assert_eq!(told(&ours), told(&theirs), "{line}\n{}{}", ours.err, theirs.err);
    ours.out
}

#[test]
fn exec_gosu_and_su_exec_read_a_user_as_gosu_does() {
    in_box_with(&["gosu"], || {
        ["gosu", "su-exec"].into_iter().for_each(link);
        sh("printf '%s\\n' big:x:3000000000:5::/b/:/bin/sh bare:x:77:77::: >> /etc/passwd
            printf '%s\\n' 1234:x:88:88::/n: twin:x:1002:900::/t: >> /etc/passwd
            printf '%s\\n' 555:x:556:agent second:x:900:twin >> /etc/group");
        let show = "sh -c 'grep -E \"^(Uid|Gid|CapEff|NoNewPrivs)\" /proc/self/status
            id -G | xargs -n1 | sort -u; echo $HOME'";
        let users =
            ["agent", "1002", "01002", "+1002", "twin", "root", "0", "", "4321", "big", "3000000000", "bare", "1234"];
        let unknown = ["nobody-here", " agent", "AGENT", "-1", "2147483648", "4294967296", "1e3"];
        let groups = [":", ":tools", ":900", ":0", ":4321", ":555", ":nope", ":-1", ":4000000000", ":tools:x"];
        let pairs = groups.iter().flat_map(|group| ["agent", "", "4321"].map(|user| format!("{user}{group}")));
        for spec in users.iter().chain(&unknown).map(|&user| user.into()).chain(pairs) {
            for ours in ["boxhome exec", "/opt/bin/gosu", "su-exec"] {
                agree(&format!("{{}} '{spec}' {show}"), "/usr/sbin/gosu", ours);
            }
        }
    });
}

#[test]
fn exec_starts_a_command_as_gosu_does() {
    in_box_with(&["gosu"], || {
        link("gosu");
        sh("mkdir first second; echo 'echo plain' > plain; chmod +x plain
            for directory in first second; do printf '#!/bin/sh\\necho %s\\n' $directory > $directory/tool; done
            chmod 755 */tool; chmod 700 first");
        for ours in ["/opt/bin/boxhome exec", "/opt/bin/gosu"] {
            for line in [
                "{}",
                "{} agent",
                "{} agent no-such",
                "{} agent /etc/passwd",
                "{} agent ./plain",
                "{} agent -- true",
                "{} agent sh -c 'exit 42'",
                "{} agent echo --help --version -v",
                "{} --help > /dev/null",
                "{} --version > /dev/null",
                "env -i A=b USER=root HOME=/root PATH=/usr/bin {} agent env | sort",
                "env -i {} agent true",
                "cd second; PATH=. {} agent tool",
                &format!("{{}} agent {SIGNALS}"),
                "export SHELL_PID=$$; exec {} agent sh -c 'test $$ = $SHELL_PID'",
                "as-agent {} agent true",
                "as-agent {} root true",
            ] {
                agree(line, "/usr/sbin/gosu", ours);
            }
            assert_eq!(agree("PATH=/srv/first:/srv/second {} agent tool", "/usr/sbin/gosu", ours), "second\n");
        }
        link("su-exec");
        assert_eq!(sh("su-exec agent ./plain"), "plain");
    });
}

#[test]
fn tini_takes_tinis_arguments_and_variables() {
    in_box_with(&["tini"], || {
        link("tini");
        let orphan = "sh -c 'pid=$(sh -c \"sleep 9 >&- 2>&- & echo \\$!\")
            test $(ps -o ppid= $pid) = $PPID; echo $?; kill $pid'";
        // A grandchild signals tini, and tells whether that had reached it by the time it reached the child.
        std::fs::write(
            "/srv/family",
            r#"rm -f /tmp/told; trap 'touch /tmp/told' USR1
            TINI=$PPID sh -c 'trap "echo got" USR1; kill -USR1 $TINI
                until [ -e /tmp/told ]; do sleep 0.01; done' 2>&- &
            until wait; do :; done"#,
        )
        .unwrap();
        let numbers = "| sed 's/[0-9][0-9]*/N/g'";
        for line in [
            "{}",
            "{} -s",
            "{} true",
            "{} -h > /dev/null",
            "{} -l > /dev/null",
            "{} --help",
            "{} -x true",
            "{} --version | cut -c1-19",
            "{} -s -- sh -c 'exit 42'",
            "{} -s -- sh -c 'kill -9 $$'",
            "{} -s no-such",
            "{} -s /etc/passwd",
            "{} -s /etc/passwd/x",
            "{} -s -e 42 -e143 -- sh -c 'exit 42'",
            "{} -se 143 -- sh -c 'kill $$'",
            "{} -s -e 42 -- sh -c 'exit 41'",
            "{} -s -e 127 no-such",
            "{} -s -e 256 true",
            "{} -s -e x true",
            "{} -s -e",
            "{} -s -p SIGKILL true",
            "{} -s -p KILL true",
            "{} -s sh -- -c 'echo after'",
            "{} echo a -s b -",
            "POSIXLY_CORRECT=1 {} -s echo a -s",
            "TINI_VERBOSITY=0 {} -v true",
            &format!("{{}} -sv true {numbers}"),
            &format!("TINI_VERBOSITY=2 {{}} -s true {numbers}"),
            &format!(
                "{{}} -sw -- sh -c '(sleep 0.2 &)
                while [ $(ps -o pid= --ppid $PPID | wc -l) != 1 ]; do :; done' 2>&1 {numbers}"
            ),
            &format!("{{}} -- {orphan}"),
            &format!("{{}} -s -- {orphan}"),
            &format!("TINI_SUBREAPER= {{}} -- {orphan}"),
            &format!("{AS_PROCESS_1} {{}} -- {orphan}"),
            "{} -s -- sh -c 'test $(ps -o pgid= $$) = $$'",
            &format!("env --ignore-signal=PIPE,TTOU --block-signal=TERM {{}} -s -- {SIGNALS}"),
        ] {
            agree(line, "/usr/bin/tini", "/opt/bin/tini");
        }
        for (line, heard) in [("{} -s", ""), ("{} -sg", "got\n"), ("TINI_KILL_PROCESS_GROUP=1 {} -s", "got\n")] {
            assert_eq!(agree(&format!("{line} -- sh family"), "/usr/bin/tini", "/opt/bin/tini"), heard);
        }
        // Alpine's tini takes this, and Debian's refuses it.
        assert_eq!(sh("/opt/bin/tini -s sh -c 'echo no dashes'"), "no dashes");
    });
}

#[test]
fn tini_passes_on_the_signal_that_its_parents_end_brings() {
    in_box_with(&["tini"], || {
        link("tini");
        sh("mkfifo ready");
        let command = "sh -c 'trap \"echo orphaned; kill \\$!\" USR1; sleep 30 & echo > ready; wait'";
        let line = format!("({{}} -s -p SIGUSR1 -- {command} & read < ready) | cat");
        assert_eq!(agree(&line, "/usr/bin/tini", "/opt/bin/tini"), "orphaned\n");
    });
}
