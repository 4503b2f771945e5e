//! `fix` and `init`, while the agent changes the tree. A canary outside it must never change.

use crate::boxed::RUNSC;
use crate::racing::*;
use crate::shell::*;

fn has_changed_some(ran: &Ran) -> bool {
    ran.out.contains("\"changed\":") && !ran.out.contains("\"changed\": 0")
}

#[test]
fn cve_2018_15687_fix_takes_nothing_that_is_swapped_in_after_its_look() {
    in_box(|| Arena::wide().race(&[FIX], has_changed_some));
}

#[test]
fn fix_takes_nothing_that_is_swapped_for_an_operand() {
    in_box(|| Arena::narrow().race(&[&format!("{FIX} $H/w/*")], has_changed_some));
}

#[test]
fn init_neither_takes_nor_reports_into_what_is_swapped_in() {
    in_box(|| {
        let boots = ["f0", "h0", "d0/f"].map(|to| format!("boxhome init --user agent --report $H/w/{to} -- id -u"));
        Arena::wide().race(&boots, |ran| ran.out == "1002\n");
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
        sh(&format!(
            "mkdir {CANARY} alias; touch {CANARY}/{{1..30}}; mount --bind {CANARY} $H/bait/sessions; mount --bind $H/.codex alias"
        ));
        let fix = format!("chown -R root alias; {FIX} --profile codex");
        race(&[[".codex", "bait"].map(|name| format!("{HOME}/{name}"))], |_| {}, &[fix], has_changed_some);
    });
}

/// With so few descriptors, the walk has to come back up through `..`.
#[test]
fn a_deep_folder_is_moved_out_of_the_tree_while_the_walk_is_below_it() {
    in_box(|| {
        sh(&format!(
            "install -d -m 1777 /home/open; mkdir /home/open/{{1..40}} {CANARY}; install -d -o agent /home/open/deep"
        ));
        agent(
            "mkdir -p a/{1..20} a/deep/$(printf 'd/%.0s' {1..60}) a/{21..40} /home/open/deep/$(printf 'd/%.0s' {1..60})",
        );
        let fix = format!("chown root $H/a/2; prlimit --nofile=16 {FIX}");
        race(&[[full("~/a/deep"), "/home/open/deep".into()]], |_| {}, &[fix], has_changed_some);
        assert_eq!(sh("find /home/open -maxdepth 1 -name '[0-9]*' ! -uid 0"), "");
    });
}

/// There a mount is known by looking up its path, which may lead elsewhere for just that moment.
#[test]
fn under_gvisor_a_mount_is_known_although_its_parent_is_renamed_to_and_fro() {
    in_box_with(&["runsc"], || {
        let mover = "import os\nos.chdir('/home/agent')\nwhile True: os.rename('a', 'b'); os.rename('b', 'a')";
        let script = format!(
            "set -e; H={HOME}; mount -t tmpfs -o mode=755 t /home; install -d -o agent $H $H/a $H/a/m
            mount -t tmpfs -o mode=755 t $H/a/m; touch $H/a/m/f
            as-agent python3 -c {} & until [ -e $H/b ]; do :; done
            for run in $(seq {}); do boxhome fix --user agent 2>&1 || true; done > /tmp/said; grep -c -m1 skipped-mount /tmp/said
            kill $!; wait; find $H -name f -printf %U",
            quoted(mover),
            runs().min(50)
        );
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(&script))), "1\n0");
    });
}
