//! Each command, stopped at many points in each way. What was there stays whole, and a second run finishes.

use crate::conversations::{ID, begin, rollout};
use crate::interruptions::cutter;
use crate::shell::*;
use crate::twin::*;

/// One command, with work for it to do.
struct Job {
    /// Makes some, for the number `$n`.
    work: String,
    line: &'static str,
    /// Where the files come from and go to, and which they are.
    from: &'static str,
    to: &'static str,
    files: &'static str,
    /// The filesystem that is written to.
    disk: &'static str,
}

fn jobs() -> [Job; 5] {
    let edit = "for f in a b; do seq $n $((n + 3000)) > $f; done; rm -f new-*; echo $n > new-$n; git add -A; git commit -qm $n";
    let talk = format!("seq $n $((n + 3000)) | sed 's/.*/{{\"n\":&}}/' >> {}", rollout(ID));
    let (host, home, files) = ("/root", HOME, ".codex/sessions/*/*/*/*");
    let (to, from) = ("teleport codex --to cmd:x:ws", "teleport codex --from cmd:x:ws");
    [
        Job { work: edit.into(), line: "push . cmd:x:ws", from: "/root/app", to: WS, files: "a b", disk: home },
        Job {
            work: format!("n=$n {}", as_agent(&format!("cd ws; {edit}"))),
            line: "pull cmd:x:ws .",
            from: WS,
            to: "/root/app",
            files: "a b",
            disk: host,
        },
        Job { work: talk.clone(), line: to, from: host, to: home, files, disk: home },
        Job { work: format!("n=$n {}", as_agent(&talk)), line: from, from: home, to: host, files, disk: host },
        Job {
            work: "seq $n $((n + 3000)) | tee ~/.codex/{AGENTS.md,prompts/p.md} > /dev/null".into(),
            line: "seed codex --to cmd:x",
            from: host,
            to: home,
            files: ".codex/AGENTS.md .codex/prompts/p.md",
            disk: home,
        },
    ]
}

/// Runs each command under each of `harms`: a script in which `$run` is the command, with no client yet.
fn starve(tools: &[&str], harms: &[String]) {
    with_twin(tools, || {
        repository();
        cutter();
        sh(&format!(
            "mount -t tmpfs -o size=8M,mode=700 x /root; mount -t tmpfs -o size=8M,mode=755,uid=1002,gid=1002 x $H
            mv app /root; cd /root/app; {}; mkdir ~/.codex/prompts; echo 1 | tee ~/.codex/{{AGENTS.md,prompts/p.md}}
            for line in 'push . cmd:x:ws' 'teleport codex --to cmd:x:ws' 'seed codex --to cmd:x'; do boxhome $line -u agent --rsh twin; done",
            begin(ID, ID, "/root/app", "")
        ));
        let mut n = 0;
        for Job { work, line, from, to, files, disk } in jobs() {
            let sums = |dir: &str| sh(&format!("cd {dir}; cksum {files}"));
            let command = format!("cd /root/app; run='boxhome {line} -u agent'; disk={disk}");
            let mut failures = 0;
            for harm in harms {
                n += 1;
                sh(&format!("cd /root/app; n={n}; {work}"));
                let (old, new) = (sums(to), sums(from));
                let ran = run(&format!("{command}; {harm}"));
                failures += usize::from(ran.status != 0);
                let story = format!("{line}, after {harm}: {ran:?}");
                assert!([0, 1, 3, 137].contains(&ran.status) && !ran.err.contains("panicked"), "{story}");
                sh(&format!(
                    "while pgrep -x 'git|boxhome'; do sleep 0.01; done; rm -rf {disk}/fill; mount -o remount,nr_inodes=9999 {disk}"
                ));
                assert!(sums(to).lines().all(|sum| old.contains(sum) || new.contains(sum)), "{story}");
                assert!(ran.status != 0 || sums(to) == new, "{story}");

                let again = run(&format!("{command}; $run --rsh twin --fail-on warning"));
                assert!(again.status == 0 && sums(to) == new && sums(from) == new, "{story}\n{again:?}");
            }
            assert!(failures > 0, "nothing stopped {line}");
            let look = "git status -s; git rev-parse HEAD; git fsck --no-dangling; ls -A";
            assert_eq!(sh(&format!("cd /root/app; {look}")), there(look), "{line}");
        }
    });
}

#[test]
fn a_full_disk() {
    let harm = |room| {
        format!("head -c 8M /dev/zero > $disk/fill 2> /dev/null; truncate -s -{room}k $disk/fill; $run --rsh twin")
    };
    starve(&[], &[0, 20, 40].map(harm));
}

#[test]
fn no_inodes() {
    let harm = |room| {
        format!(
            "mount -o remount,nr_inodes=$(($(df --output=iused $disk | tail -n 1) + {room})) $disk; $run --rsh twin"
        )
    };
    starve(&[], &[0, 2, 7].map(harm));
}

#[test]
fn few_descriptors() {
    let here = [7, 11, 14].map(|most| format!("ulimit -Sn {most}; $run --rsh 'prlimit -n999: twin'"));
    let there = [7, 10, 13].map(|most| format!("$run --rsh 'prlimit -n{most} twin'"));
    starve(&[], &[here, there].concat());
}

#[test]
fn a_cut_stream() {
    let limits = ["700 999999", "9000 999999", "999999 200", "999999 9000"];
    starve(&[], &limits.map(|limits| format!("$run --rsh 'cut-at {limits}'")));
}

/// Whichever side writes is the one that is killed.
#[test]
fn a_kill() {
    let harm = |(call, when)| {
        format!(
            "kill='strace -qq -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={when}'
            if [ $disk = /root ]; then $kill $run --rsh twin; exit; else $run --rsh \"$kill twin\"; fi"
        )
    };
    let steps = [("pwrite64", 1), ("linkat", 2), ("renameat", 1), ("renameat", 2), ("renameat", 3), ("wait4", 9)];
    starve(&["strace"], &steps.map(harm));
}
