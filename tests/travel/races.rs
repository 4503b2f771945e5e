//! Root's runs, while a process of the agent's swaps folders and links. A canary outside must never change or leak.

use std::process::Command;

use crate::conversations::{ID, begin, rollout};
use crate::shell::*;
use crate::twin::*;

/// Anyone may write in it, so it is boxhome that keeps out, and not the kernel.
const OPEN: &str = "/srv/open";
/// The agent may name it, by a link that boxhome is to follow with the agent's rights.
const SHUT: &str = "/srv/shut";

/// Runs `line` again and again while the agent swaps each of `names` in its home with a link to `canary`.
fn race(names: &[&str], canary: &str, line: &str) {
    let script = format!(
        "import ctypes, os\nos.chdir('{HOME}')\nlibc = ctypes.CDLL(None)\nwhile True:\n for a in {names:?}:\n  \
         b = 'link-' + a.replace('/', '-')\n  \
         try: os.path.islink(a) or os.path.islink(b) or (os.path.lexists(b) and os.rename(b, b + os.urandom(4).hex()), os.symlink('{canary}', b))\n  \
         except OSError: pass\n  libc.renameat2(-100, a.encode(), -100, b.encode(), 2)"
    );
    let before = stamps(canary);
    let mut mover = Command::new("as-agent").args(["python3", "-c", &script]).spawn().unwrap();
    let statuses = sh(&format!(
        "for round in $(seq {}); do {{ {line} -u agent --rsh twin; }} >/dev/null 2>&1 && echo 0 || echo $?; done | sort -u | xargs",
        rounds(20)
    ));
    assert_eq!(mover.try_wait().unwrap(), None, "the agent's process ended early");
    mover.kill().unwrap();
    mover.wait().unwrap();
    assert!(statuses.split(' ').all(|status| "012".contains(status)), "{statuses}");
    assert_eq!(stamps(canary), before);
}

/// Fills a folder anew: some files are changed, some added and some deleted.
fn churn(folder: &str) -> String {
    format!("rm -f {folder}/{{,deep/}}?; echo $round | tee {folder}/{{,deep/}}{{1,2,$((round % 7 + 3))}}")
}

#[test]
fn a_push_and_a_pull_write_and_delete_nothing_through_a_folder_that_becomes_a_link() {
    with_twin(&[], || {
        sh(&format!("mkdir -p {OPEN}/deep {SHUT}/d app/d/deep; touch {OPEN}/{{,deep/}}{{1..9}}; chmod -R a+w {OPEN}"));
        push("", 0);
        race(&["ws/d"], OPEN, &format!("{}; boxhome push --force app cmd:x:ws", churn("app/d")));
        race(&["ws"], SHUT, &format!("{}; boxhome push --force app cmd:x:ws", churn("app/d")));
        assert_ne!(sh("find $H -name 1"), "");

        // Here the agent has the host's folder, and root writes in it.
        agent("mkdir -p home/d; mkdir -p other/d/deep");
        race(&["home/d"], OPEN, &format!("{}; boxhome pull cmd:x:other $H/home", churn("$H/other/d")));
        assert_ne!(sh("find $H/home $H/link-home* -name '1*'"), "");
    });
}

#[test]
fn a_push_reads_nothing_through_a_folder_or_a_file_that_becomes_a_link() {
    with_twin(&[], || {
        sh(&format!("mkdir -m 700 {SHUT}; for n in {{1..20}}; do echo secret > {SHUT}/$n; done"));
        agent("mkdir -p w/d; touch w/d/{1..20}");
        race(&["w/d"], SHUT, "boxhome push $H/w cmd:x:out/$round");
        race(&["w/d/1", "w/d/2"], &format!("{SHUT}/1"), "boxhome push $H/w cmd:x:out/file-$round");
        assert_eq!(sh("find $H/out -type f -size +0"), "");
        assert_ne!(sh("find $H/out -name d"), "");
    });
}

#[test]
fn root_repairs_and_clears_no_way_through_a_folder_that_becomes_a_link() {
    with_twin(&[], || {
        sh(&format!(
            "mkdir -p app alias {SHUT}/{{sessions/2026,prompts,2026}} ~/.codex/prompts $H/.codex/{{sessions,prompts}}
            mount --bind $H/.codex alias; {}",
            begin(ID, ID, "/srv/app", "")
        ));
        let spoil = "chown -hR root alias/{sessions,prompts}";
        race(&[".codex"], SHUT, &format!("{spoil}; echo $round > ~/.codex/prompts/p; boxhome seed codex --to cmd:x"));
        let grow = format!("{spoil}; echo '{{}}' >> {}", rollout(ID));
        race(&[".codex"], SHUT, &format!("{grow}; cd /srv/app; boxhome teleport codex --to cmd:x:ws"));
        assert_ne!(sh("find $H -name p -o -name '*.jsonl'"), "");
    });
}
