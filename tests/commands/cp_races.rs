//! Copies by root, while a process of the agent's changes the tree. A canary outside it must never change or leak.

use std::process::Command;

use crate::shell::*;
use crate::trees::*;

const ROUNDS: usize = 100;

/// Runs `copy` again and again while the agent swaps each pair of names in its home without pause.
fn race(pairs: &str, copy: &str) {
    let script = format!(
        "import ctypes, os\nos.chdir('{HOME}')\nlibc = ctypes.CDLL(None)\nwhile True:\n for a, b in [{pairs}]:\n  \
         try: os.path.lexists(b) and (os.path.islink(a) or os.path.islink(b)) or (os.rename(b, b + os.urandom(4).hex()) if os.path.lexists(b) else 0, os.symlink('/srv/canary', b))\n  \
         except OSError: pass\n  libc.renameat2(-100, a.encode(), -100, b.encode(), 2)"
    );
    let before = stamps("/srv/canary");
    let mut mover = Command::new("as-agent").args(["python3", "-c", &script]).spawn().unwrap();
    let statuses = sh(&format!(
        "for round in $(seq {ROUNDS}); do {copy} >/dev/null 2>&1 && echo 0 || echo $?; done | sort -u | xargs"
    ));
    assert_eq!(mover.try_wait().unwrap(), None, "the agent's process ended early");
    mover.kill().unwrap();
    mover.wait().unwrap();
    assert!(statuses.starts_with('0') && statuses.split(' ').all(|status| "012".contains(status)), "{statuses}");
    assert_eq!(stamps("/srv/canary"), before);
}

#[test]
fn root_writes_and_deletes_nothing_through_a_folder_that_becomes_a_link() {
    in_box(|| {
        sh(
            "mkdir -p canary/deep src/d/deep; touch canary/{,deep/}{1..9} src/d/{,deep/}{5..20}; tar -C src -cf a.tar --exclude d/deep/5 d/deep/{6..9}",
        );
        agent("mkdir -p w/d");
        race("('w/d', 'w/link')", "touch src/d/* && boxhome cp src/d $H/w --delete --chmod 777");
        race("('w/d', 'w/link')", "boxhome unpack a.tar $H/w");
        race("('w', 'link')", "boxhome cp src/d/. $H/w --delete --chmod 777");
    });
}

#[test]
fn root_hands_over_and_makes_nothing_through_a_folder_that_becomes_a_link() {
    in_box(|| {
        sh("mkdir -p canary/deep src/d/deep alias; touch src/d/deep/f; mkdir -p $H/d/deep; mount --bind $H/d alias");
        let spoiled = |copy| format!("chown -R root alias && boxhome cp --user agent {copy}");
        race("('d', 'link')", &spoiled("src/. $H"));
        race("('d', 'link')", &spoiled("src/d/deep/f $H/d/deep/new/"));
        race("('d', 'link')", &spoiled("src/d/deep/f $H/d/deep/f"));
    });
}

#[test]
fn root_reads_nothing_through_a_folder_or_a_file_that_becomes_a_link() {
    in_box(|| {
        sh("mkdir -m 700 canary; for n in {1..20}; do echo secret > canary/$n; done");
        agent("mkdir -p w/d; touch w/d/{1..20} w/f; ln -s /srv/canary/1 w/file-link");
        race("('w/d', 'w/link'), ('w/f', 'w/file-link')", "boxhome cp $H/w out-$round");
        assert_eq!(sh("find out-* -type f -size +0"), "");
        assert!(names("out-*").contains("d/1"));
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
