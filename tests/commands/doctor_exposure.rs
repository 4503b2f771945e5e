//! What the user can change and should not.

use crate::shell::*;

#[test]
fn a_protected_path_is_open_through_itself_a_parent_a_symlink_or_its_absence() {
    in_box(|| {
        sh("cd /srv; mkdir safe tree linked; touch safe/f tree/f; install -m 664 -g tools /dev/null tree/open
            install -d -o agent mine; mkdir mine/roots; ln -s $H/target linked/f; ln -s /dev/null safe/masked
            install -d -m 1777 sticky; touch sticky/f; install -d -m 700 closed; install -d -m 777 closed/open");
        let cases = [
            ("/srv/safe", None),
            ("/srv/sticky/f", None),
            ("/srv/closed/open", None),
            ("/etc/not-there", None),
            ("/srv/tree", Some("/srv/tree/open")),
            ("/srv/mine/roots", Some("/srv/mine")),
            ("/srv/linked", Some("~")),
            ("/srv/sticky/not-there", Some("/srv/sticky")),
        ];
        for (path, blocker) in cases {
            sh(&format!("echo 'protected = [\"{path}\"]' > /etc/boxhome.toml"));
            let found = report(DOCTOR, blocker.is_some().into());
            if let Some(blocker) = blocker {
                found.only_error("protected-writable", blocker);
            }
        }
    });
}

#[test]
fn a_read_only_mount_protects_what_lies_in_the_home() {
    in_box(|| {
        sh("mkdir -p $H/policy/sub; echo 'protected = [\"~/policy\"]' > /etc/boxhome.toml");
        assert_eq!(report(DOCTOR, 1).all(), ["protected-writable /home/agent"]);
        sh("mount --bind -o ro $H/policy $H/policy");
        report(DOCTOR, 0);
    });
}

#[test]
fn a_protected_program_that_is_not_on_path_is_not_passed_in_silence() {
    in_box(|| {
        sh("echo 'protected = [\"gopsl\"]' > /etc/boxhome.toml");
        report(DOCTOR, 0).finding("unreachable-tool", "/opt/bin/gopsl");
    });
}

#[test]
fn directories_and_programs_on_path() {
    in_box(|| {
        agent("mkdir bin; for name in a b; do cp /bin/true bin/$name; done; touch bin/README");
        sh("ln -s $H/bin/a /opt/bin/linked; install -o agent /bin/true /opt/bin/owned");
        let check = "PATH=$PATH:$H/bin:$H/not-yet boxhome doctor --user agent";
        let found = report(&format!("{check} --json"), 0);
        let mut seen: Vec<_> = found
            .findings()
            .iter()
            .map(|found| format!("{} {}", found["code"], found["path"]).replace('"', ""))
            .collect();
        seen.sort();
        let expected = [
            "replaceable-tool /home/agent/bin/a",
            "replaceable-tool /home/agent/bin/b",
            "replaceable-tool /opt/bin/linked",
            "replaceable-tool /opt/bin/owned",
            "writable-path-dir /home/agent/bin",
            "writable-path-dir /home/agent/not-yet",
        ];
        assert_eq!(seen, expected);
        let text = sh(check);
        assert_eq!(text.matches("warning[").count(), 3, "{text}");
        assert!(text.contains(": a, b\n"), "{text}");
    });
}
