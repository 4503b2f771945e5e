//! The rules of git, npm and ssh. Each test first sees the real tool fail.

use crate::shell::*;

const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a";

#[track_caller]
fn fails_with(script: &str, words: &str) {
    let ran = run(&as_agent(script));
    assert!(ran.status != 0 && ran.err.contains(words), "{ran:?}");
}

fn make_worktree() {
    sh("install -d -o agent -g agent /srv/main /srv/linked");
    agent(&format!("cd /srv/main; git init -q; {COMMIT}; git worktree add -q /srv/linked"));
    report(&format!("{DOCTOR} /srv/linked --fail-on warning"), 0);
}

#[test]
fn a_worktree_whose_git_directory_is_mounted_read_only() {
    in_box_with(&["git"], || {
        make_worktree();
        sh("mount --bind /srv/main /srv/main; mount --bind -o ro /srv/main/.git /srv/main/.git");
        fails_with(&format!("cd /srv/linked; {COMMIT}"), "Read-only");
        let found = report(&format!("{DOCTOR} /srv/linked"), 1);
        found.only_error("read-only-mount", "/srv/main/.git").has_no_command().says(&["chown cannot help"]);
    });
}

#[test]
fn a_worktree_of_roots_repository_is_one_finding() {
    in_box_with(&["git"], || {
        make_worktree();
        sh("chown -R root /srv/main");
        report(&format!("{DOCTOR} /srv/linked"), 1).only_error("wrong-owner", "/srv/main/.git");
    });
}

#[test]
fn a_worktree_whose_git_directory_is_gone() {
    in_box_with(&["git"], || {
        make_worktree();
        sh("mv /srv/main /srv/moved");
        fails_with("git -C /srv/linked status", "not a git repository");
        let check = format!("{DOCTOR} /srv/linked");
        report(&check, 1)
            .only_error("git-dangling-worktree", "/srv/linked/.git")
            .says(&["git worktree repair /srv/linked"]);
        agent("git -C /srv/moved worktree repair /srv/linked");
        report(&check, 0);
    });
}

#[test]
fn a_writable_repository_of_another_uid() {
    in_box_with(&["git"], || {
        sh("git init -q '/srv/my repo'; chown -R node:tools /srv/my*; chmod -R g+w /srv/my*");
        fails_with("git -C '/srv/my repo' status", "dubious ownership");
        // Root is not told to trust a repository that the agent can write.
        report(&format!("{DOCTOR} /srv/my*"), 1)
            .only_error("git-ownership", "/srv/my repo")
            .has_no_command()
            .says(&["uid"]);
        let check = as_agent("boxhome doctor --json /srv/my*");
        // The command would fail where git cannot save its settings.
        report(&format!("chown root $H; {check}"), 1).only_error("git-ownership", "/srv/my repo").has_no_command();
        sh("chown agent $H");
        agent(&report(&check, 1).only_error("git-ownership", "/srv/my repo").command());
        assert_eq!(agent("git config --get-all safe.directory; git -C '/srv/my repo' status -s"), "/srv/my repo");
        report(&check, 0);
    });
}

#[test]
fn safe_directory_is_read_as_git_reads_it() {
    in_box_with(&["git"], || {
        sh("git init -q /srv/r; chmod -R a+w /srv/r; printf '[safe]\\ndirectory = /srv/r\\n' > $H/more");
        let settings = [
            ("[safe]\r\n\tdirectory = *\r\n", ""),
            ("[safe]\ndirectory = /srv/r\ndirectory =\n", ""),
            ("[SAFE] Directory = \"/srv/r\" ; why\n", ""),
            ("[safe]\ndirectory = /srv\n", ""),
            ("[include]\npath = more\n", ""),
            ("", "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=safe.directory GIT_CONFIG_VALUE_0=/srv/r"),
            ("", "GIT_CONFIG_GLOBAL=$H/more"),
        ];
        for (text, variables) in settings {
            std::fs::write(full("~/.gitconfig"), text).unwrap();
            let passes = |command| run(&as_agent(&format!("{variables} {command}"))).status == 0;
            assert_eq!(passes("boxhome doctor /srv/r"), passes("git -C /srv/r status"), "{text}{variables}");
        }
    });
}

#[test]
fn npm_must_chmod_a_script_in_a_project_that_is_writable_through_its_group() {
    in_box_with(&["npm"], || {
        sh(r#"mkdir /srv/p; cd /srv/p; echo '{"name":"p","version":"1.0.0","bin":{"p":"./cli.js"}}' > package.json
            echo '#!/usr/bin/env node' > cli.js; chgrp -R tools .; chmod -R g+w ."#);
        let link = "cd /srv/p; npm_config_prefix=~/global npm link --offline";
        agent("mkdir -p global/lib");
        fails_with(link, "chmod");
        is_found_and_cured(&format!("{DOCTOR} /srv/p"), "wrong-owner", "/srv/p/cli.js");
        agent(link);
    });
}

#[test]
fn an_fs_group_opens_the_ssh_directory_and_fix_says_that_it_will_recur() {
    in_box_with(&["ssh"], || {
        agent("mkdir -m 700 .ssh; ssh-keygen -q -N '' -t ed25519 -f .ssh/id_ed25519; touch .ssh/config");
        report(&format!("{DOCTOR} --fail-on warning"), 0);
        let fs_group = "chgrp -R tools $H/.ssh; chmod -R g+rw $H/.ssh; chmod g+xs $H/.ssh";
        sh(fs_group);
        fails_with("ssh-keygen -y -f .ssh/id_ed25519", "too open");
        let found = report(DOCTOR, 1);
        assert_eq!(
            found.errors(),
            ["", "/config", "/id_ed25519"].map(|name| format!("too-open /home/agent/.ssh{name}"))
        );
        found.finding("too-open", "~/.ssh").is_cured_for(DOCTOR);

        sh(fs_group);
        report(FIX, 0).finding("too-open", "~/.ssh").says(&["fsGroup", "recur"]);
        assert_eq!(
            ["", "/config", "/id_ed25519", "/id_ed25519.pub"].map(|name| mode(&format!("~/.ssh{name}"))),
            [0o700, 0o600, 0o600, 0o664]
        );
        agent("ssh-keygen -y -f .ssh/id_ed25519; ssh -G example");
    });
}

#[test]
fn a_faulty_repository_is_found_among_any_number_of_healthy_ones() {
    in_box(|| {
        agent("mkdir -p code/{1..600}/.git code/{a,z}; for at in a z; do echo 'gitdir: /gone' > code/$at/.git; done");
        let expected = ["a", "z"].map(|name| format!("git-dangling-worktree {HOME}/code/{name}/.git"));
        assert_eq!(report(&format!("{DOCTOR} $H/code"), 0).all(), expected);

        agent("for n in {1..201}; do mkdir code/w$n; echo 'gitdir: /gone' > code/w$n/.git; done");
        assert!(report(&format!("{DOCTOR} $H/code"), 0).all().iter().any(|found| found.starts_with("skipped-path")));
    });
}
