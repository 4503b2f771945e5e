//! `fix` and `init`, while the agent changes the tree. A canary outside it must never change.

use crate::boxed::RUNSC;
use crate::racing::*;
use crate::shell::*;

#[test]
fn cve_2018_15687_fix_takes_nothing_that_is_swapped_in_after_its_look() {
    in_box(|| Arena::wide().race(&[FIX], counts_some("changed")));
}

#[test]
fn fix_takes_nothing_that_is_swapped_for_an_operand() {
    in_box(|| Arena::wide().race(&[&format!("{FIX} $H/w/*")], counts_some("changed")));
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
        let slow = "strace -f -qq -o /run/trace -P bait -e trace=openat -e inject=openat:delay_exit=1s";
        for prepare in ["chown agent $H/d", "chown root $H/d"] {
            sh(&format!(
                "ln /home/node/key $H/d/bait; {prepare}; sleep 0.1; : > /run/trace; {slow} {FIX} > /dev/null &
                until grep -q DELAYED /run/trace; do kill -0 $!; sleep 0.01; done
                as-agent rm -f $H/d/bait; wait $!"
            ));
            assert_eq!(owner("/home/node/key"), 0, "the canary was taken");
        }
    });
}

#[test]
fn the_parent_of_a_mount_is_swapped_into_a_managed_path() {
    in_box(|| {
        let arena = Arena::wide();
        let paths: Vec<_> = (0..50).map(|number| format!("~/w/p{number}/m")).collect();
        sh(&format!("echo 'writable = {paths:?}' > /etc/boxhome.toml"));
        arena.race(&[FIX], counts_some("changed"));
    });
}

/// With so few descriptors, the walk has to come back up through `..`. It has then still to visit names that lie
/// beside the moved directory in both its places.
#[test]
fn a_deep_directory_is_moved_out_of_the_tree_while_the_walk_is_below_it() {
    in_box(|| {
        sh(&format!(
            "mount -t tmpfs -o mode=755 arena /home; install -d -o agent $H; mkdir {CANARY}
            mkdir -m 1777 /home/open; cd /home/open; mkdir {{1..100}}; as-agent mkdir -p deep{{1..100}}/d/d/d/d/d/d
            as-agent mkdir -p $H/a/{{{{1..50}},deep{{1..100}}/d/d/d/d/d/d,{{51..100}}}}"
        ));
        let pair = |number| ["/home/agent/a", "/home/open"].map(|dir| format!("{dir}/deep{number}"));
        let (pairs, fix) = ((1..=100).map(pair).collect::<Vec<_>>(), format!("prlimit --nofile=16 {FIX}"));
        race(&pairs, pairs.len(), |_| drop(sh("chown root $H/a/[0-9]*")), &[fix], counts_some("changed"));
        assert_eq!(sh("find /home/open -maxdepth 1 -name '[0-9]*' ! -uid 0"), "", "the canary directories were taken");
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
            runs(1).min(50)
        );
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(&script))), "1\n0", "the canary's owner is last");
    });
}
