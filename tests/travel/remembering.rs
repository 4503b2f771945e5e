//! The remembered box: commands without operands, and what must never be remembered.

use crate::shell::*;
use crate::twin::*;

#[track_caller]
fn inside(dir: &str, words: &str, status: i32) -> Report {
    report(&format!("cd {dir}; boxhome {words} --json"), status)
}

#[test]
fn a_push_is_remembered_with_its_options_for_the_whole_project() {
    with_twin(&[], || {
        repository();
        here("mkdir -p lib/deep; echo secret | tee private other x.log; git init -q lib/part; git init -q y.log");
        inside("app/lib", "pull", 2).failed_with("usage", &["/srv/app has no box", "handoff"]);
        push("--exclude private --dry-run", 0);
        inside("app", "push", 2).failed_with("usage", &["handoff"]);
        inside("app", "push .", 2).failed_with("usage", &["boxhome push . docker:NAME:DIR"]);
        push("--exclude private --exclude other --include x.log", 0);

        here("echo 2 | tee a x.log later");
        assert_eq!(inside("app/lib/deep", "push --exclude later", 0).count("files"), 2);
        there("echo box > b");
        assert_eq!(inside("app/lib/part", "pull", 0).count("files"), 1);
        inside("app/lib", "undo", 0);
        inside("app", "push cmd:x --include other", 0);
        assert_eq!(there("ls | xargs"), "a b c d lib other x.log");
        assert_eq!(inside("app", "push --dry-run --user node", 0).0["user"]["name"], "node");
        // The repository y.log is ignored, so it is a project of its own.
        inside("app/y.log", "pull", 2).failed_with("usage", &["/srv/app/y.log has no box"]);
        assert_eq!(run("grep -rl twin app").out, "");

        // Another spelling is the same place, and another directory is not.
        sh(&format!("boxhome push {REACH} app cmd:x:{WS} --exclude private"));
        assert_eq!(here("boxhome --remembered-boxes"), "cmd:x");
        inside("app", "push cmd:x:second", 0);
        inside("app", "push cmd:y:third --rsh twin --user agent --exclude private", 0);
        assert_eq!(agent("ls */private 2>&1 | grep -c 'No such'"), "1");
        inside("app", "pull", 2).failed_with("usage", &["cmd:x:/home/agent/second", "cmd:y", "forget"]);
        inside("app", "pull cmd:x", 2).failed_with("usage", &["cmd:x:/home/agent/ws"]);
        inside("app", "pull cmd:z", 2).failed_with("usage", &["not been pushed to cmd:z", "handoff"]);
        inside("app", "forget cmd:y:other", 2).failed_with("usage", &["not been pushed"]);
        here("boxhome forget cmd:y; boxhome forget cmd:x:second");
        assert_eq!(inside("app", "pull", 0).0["box"], "cmd:x");

        sh("mkdir -p plain/sub; touch plain/f");
        sh(&format!("boxhome push {REACH} plain cmd:x:plain; touch plain/g"));
        assert_eq!(inside("plain/sub", "push", 0).count("files"), 1);
        inside("/root", "push cmd:x:home --rsh twin", 2).failed_with("refused", &["whole home"]);
        if sh("stat -c %W app") != "0" {
            sh("mv app old; git clone -q old app");
            inside("app", "push", 2).failed_with("usage", &["has no box"]);
        }
    });
}

#[test]
fn a_remembered_program_never_comes_from_the_box_the_repository_or_another_user() {
    with_twin(&[], || {
        repository();
        sh("mkdir tools; cp /opt/bin/twin tools/enter; cp tools/enter app/enter; ln -s /srv/app/enter tools/link");
        let push_with = |rsh: &str| here(&format!("boxhome push . cmd:x:ws --user agent --rsh {}", quoted(rsh)));
        for (rsh, why) in [
            ("./enter", "in the project"),
            ("sh enter", "in the project"),
            ("/srv/tools/link", "in the project"),
            ("sh -c '. /srv/app/enter' sh", "in the project"),
            ("env API_TOKEN=hunter2 twin", "secret"),
        ] {
            push_with(rsh);
            inside("app", "pull", 2).failed_with("usage", &[why, "give --rsh again"]);
            inside("app", "pull --rsh twin", 0);
            assert_eq!(run("grep -rl hunter2 /root").out, "");
        }

        // A relative program means the same in every directory, and none runs with the project as its directory.
        push_with("../tools/enter");
        here(
            "mkdir -p sub/deep sub/tools; printf '#!/bin/sh\\ntouch /srv/ran\\n' > sub/tools/enter; chmod +x sub/tools/enter",
        );
        inside("app/sub/deep", "pull", 0);
        push_with("sh -c 'pwd > /srv/where; exec twin \"$@\"' sh");
        inside("app", "pull", 0);
        assert_eq!(sh("cat where; test ! -e ran"), "/");

        push_with("/srv/tools/enter");
        for (open, close) in
            [("chmod o+w tools/enter", "chmod o-w tools/enter"), ("chown node tools", "chown root tools")]
        {
            sh(open);
            inside("app", "pull", 2).failed_with("usage", &["another user can change /srv/tools"]);
            sh(close);
        }
        let record = "/root/.local/state/boxhome/workspaces/*/*.box";
        for spoil in ["chmod 666", "chown node", "truncate -s 40"] {
            sh(&format!("{spoil} {record}"));
            inside("app", "pull", 2).failed_with("usage", &["cannot be used", "delete it"]);
            push_with("twin");
            inside("app", "pull", 0);
        }

        // A true record is worthless once it lies where a box or a commit can write.
        sh("cp -a /root/.local/state app/state; ln -s app/state linked");
        for state in ["/srv/app/state", "/srv/linked"] {
            report(&format!("cd app/sub; XDG_STATE_HOME={state} boxhome pull --json"), 2)
                .failed_with("usage", &["can write in /srv/app", "XDG_STATE_HOME"]);
        }
    });
}
