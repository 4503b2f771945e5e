//! `fix`, while a process of the agent's changes the tree. A canary outside it must never change.

use std::process::Command;

use crate::shell::*;

const ROUNDS: usize = 150;

/// Runs the Python `moves` as the agent without pause, and `fix` again and again after each `spoil`.
fn race(moves: &str, spoil: &str, prefix: &str) {
    let script = format!(
        "import ctypes, os\nos.chdir('{HOME}')\nlibc = ctypes.CDLL(None)\n\
         def swap(a, b): libc.renameat2(-100, a.encode(), -100, b.encode(), 2)\nwhile True: {moves}"
    );
    let before = listing("/srv/canary");
    let mut mover = Command::new("as-agent").args(["python3", "-c", &script]).spawn().unwrap();
    let counts = sh(&format!(
        "for round in $(seq {ROUNDS}); do {spoil}; {prefix} {FIX} --profile codex | grep '\"changed\"' || true; done"
    ));
    assert_eq!(mover.try_wait().unwrap(), None, "the agent's process ended early");
    mover.kill().unwrap();
    mover.wait().unwrap();
    assert_eq!(counts.lines().count(), ROUNDS, "each run ends with a report");
    assert!(counts.lines().any(|line| !line.contains(": 0,")), "no run changed anything");
    assert_eq!(listing("/srv/canary"), before);
}

/// Makes a fixed way to `~/.codex`, wherever the agent moves it. Returns the line that gives it to root.
fn spoiler() -> &'static str {
    sh("mkdir /srv/alias; mount --bind $H/.codex /srv/alias");
    "chown -R root /srv/alias"
}

#[test]
fn a_managed_folder_and_a_file_are_swapped_for_links() {
    in_box(|| {
        sh("mkdir /srv/canary; touch /srv/canary/{1..30}");
        agent("mkdir .codex; touch .codex/{1..30}; ln -s /srv/canary link");
        race("swap('.codex', 'link')", spoiler(), "");
        sh("touch $H/file; ln -s /srv/canary/1 $H/file-link");
        race("swap('file', 'file-link')", "chown -h root $H/file $H/file-link", "");
    });
}

#[test]
fn a_file_is_swapped_for_a_hard_link() {
    in_box(|| {
        sh(
            "mkdir /srv/canary; mount --bind /home/node /srv/canary; touch /home/node/key $H/plain; ln /home/node/key $H/hard",
        );
        race("swap('plain', 'hard')", "chown root $H/plain $H/hard", "");
    });
}

#[test]
fn one_hard_link_is_moved_about_so_as_to_be_counted_twice() {
    in_box(|| {
        agent("mkdir a b; touch {a,b}/{1..400}");
        sh("mkdir /srv/canary; mount --bind /home/node /srv/canary; touch /home/node/key; ln /home/node/key $H/a/x");
        race("os.rename('a/x', 'b/y'); os.rename('b/y', 'a/x')", "chown root $H/a/1", "");
    });
}

/// The link count on the descriptor is 1 here, because the agent's name for the file has just gone.
#[test]
fn a_hard_link_is_unlinked_between_the_open_and_the_stat() {
    in_box_with(&["strace"], || {
        sh("touch /home/node/key; mkdir -m 777 $H/d");
        // strace holds each open of that one name before it returns.
        let slow = "strace -f -qq -o /run/trace -P bait -e trace=openat -e inject=openat:delay_exit=500ms";
        for prepare in ["chown agent $H/d", "chown root $H/d"] {
            sh(&format!(
                "ln /home/node/key $H/d/bait; {prepare}; sleep 0.1; {slow} {FIX} > /dev/null &
                set +o pipefail; until ls -l /proc/[0-9]*/fd/ 2>/dev/null | grep bait; do :; done
                as-agent rm -f $H/d/bait; wait $!"
            ));
            assert_eq!(owner("/home/node/key"), 0);
        }
    });
}

#[test]
fn the_parent_of_a_mount_is_swapped_into_a_managed_path() {
    in_box(|| {
        agent("mkdir -p .codex/sessions bait/sessions; touch .codex/sessions/{1..30}");
        sh("mkdir /srv/canary; touch /srv/canary/{1..30}; mount --bind /srv/canary $H/bait/sessions");
        race("swap('.codex', 'bait')", spoiler(), "");
    });
}

/// With so few descriptors, the walk has to come back up through `..`.
#[test]
fn a_deep_folder_is_moved_out_of_the_tree_while_the_walk_is_below_it() {
    in_box(|| {
        sh(
            "install -d -m 1777 /home/open; mkdir /home/open/{1..40} /srv/canary; mount --bind /home/open/1 /srv/canary",
        );
        agent("mkdir -p a/{1..40} a/deep/$(printf 'd/%.0s' {1..60})");
        race(
            "os.rename('a/deep', '/home/open/deep'); os.rename('/home/open/deep', 'a/deep')",
            "chown root $H/a/2",
            "prlimit --nofile=16",
        );
        assert_eq!(sh("find /home/open -maxdepth 1 -name '[0-9]*' ! -uid 0"), "");
    });
}
