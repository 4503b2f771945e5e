//! Copies by root, while the agent changes the tree. A canary outside it must never change or leak.

use crate::racing::*;
use crate::shell::*;
use crate::trees::*;

#[test]
fn cve_2018_15664_cp_writes_nothing_through_what_is_swapped_in() {
    in_box(|| {
        let arena = Arena::wide().with_source("src");
        arena.race(&[format!("{CP} src/. $H/w")], counts_some("files"));
    });
}

#[test]
fn cp_deletes_nothing_in_what_is_swapped_in() {
    in_box(|| {
        let arena = Arena::wide();
        sh("mkdir -p src; mkdir -m 777 src/p{0..49}");
        let copy = format!("{CP} src/. $H/w --delete");
        arena.race(&[copy], counts_some("deleted"));
    });
}

/// Below so deep a directory, the writer has to find its way back by names.
#[test]
fn cp_deletes_nothing_in_a_mount_whose_parent_is_swapped_in_while_it_is_far_below() {
    in_box_with(&["strace"], || {
        sh("mkdir empty kept; touch kept/f; mount -t tmpfs -o uid=1002,mode=755 home $H");
        agent("mkdir -p bait/{l,n} w/p/{l,m/$(printf 'd/%.0s' {1..40})bottom,n}");
        let slow = "strace -f -qq -o /run/trace -P bottom -e trace=openat -e inject=openat:delay_exit=500ms:when=1";
        sh(&format!(
            "mount --bind kept $H/bait/l; mount --bind kept $H/bait/n; {slow} {CP} empty/. $H/w --delete > /dev/null &
            until grep -qs DELAYED /run/trace; do kill -0 $!; sleep 0.01; done
            as-agent mv $H/w/p $H/gone; as-agent mv $H/bait $H/w/p; wait $! || true"
        ));
        assert_eq!(names("kept"), "f", "the canary is gone");
    });
}

#[test]
fn cp_for_a_user_chowns_nothing_that_is_swapped_in() {
    in_box(|| {
        let arena = Arena::wide().with_source("src");
        sh("mkdir -m 777 src/{d,p}{0..49}/m; touch src/{d,p}{0..49}/m/f");
        arena.race(&[format!("{CP} --user agent src/. $H/w")], counts_some("files"));
    });
}

#[test]
fn unpack_writes_nothing_through_what_is_swapped_in() {
    in_box(|| {
        let arena = Arena::wide().with_source("src");
        sh("tar -C src -cf whole.tar .; (cd src; tar -cf ../files.tar */f [fh]*)");
        let ways = ["whole.tar", "files.tar", "whole.tar --user agent", "files.tar --user agent"];
        arena.race(&ways.map(|way| format!("boxhome unpack --json {way} $H/w")), counts_some("files"));
    });
}

#[test]
fn pack_and_cp_read_nothing_through_what_is_swapped_in() {
    in_box(|| {
        let reads =
            ["boxhome pack $H/w | tr -cd a-z", "rm -rf /tmp/out; boxhome cp -q $H/w /tmp/out; grep -rh . /tmp/out"];
        Arena::wide().race(&reads, |ran| {
            assert!(!ran.out.contains("secret"), "the canary was read");
            ran.out.contains("plain")
        });
    });
}

#[test]
fn no_destination_leads_root_to_what_is_swapped_in() {
    in_box(|| {
        let arena = Arena::narrow();
        sh("mkdir -p src/m; touch src/m/f f; tar -C src -cf a.tar .");
        let copies = [
            "cp src/. $H/w/d$n --delete",
            "cp f $H/w/f$n",
            "cp --user agent src/. $H/w/d$n",
            "cp --user agent f $H/w/d$n/m/new/",
            "cp --user agent f $H/w/d$n/f",
            "unpack a.tar $H/w/d$n",
        ];
        arena.race_by_name(&copies.map(|copy| format!("boxhome {copy}")));
    });
}

#[test]
fn pack_writes_its_archive_into_nothing_that_is_swapped_in() {
    in_box(|| {
        sh("mkdir src");
        Arena::narrow().race_by_name(&["d$n/f", "f$n", "h$n"].map(|to| format!("boxhome pack src -o $H/w/{to}")));
    });
}

/// A file whose content is right gets the source's time, unless it has another name.
#[test]
fn a_hard_link_that_is_unlinked_between_the_open_and_the_stat_keeps_its_time() {
    in_box_with(&["strace"], || {
        sh("mkdir src; mkdir -m 777 $H/d; echo same | tee src/bait /home/node/key; touch -d 2001-01-01 /home/node/key");
        // strace holds each open of that one name before it returns.
        let slow = "strace -f -qq -o /run/trace -P bait -e trace=openat -e inject=openat:delay_exit=200ms";
        for turn in 1.. {
            let ended = sh(&format!(
                "ln -f /home/node/key $H/d/bait; : > /run/trace; {slow} {CP} src/. $H/d > /dev/null &
                until (($(grep -c DELAYED /run/trace) >= {turn})); do kill -0 $! || {{ echo early; break; }}; sleep 0.01; done
                as-agent rm $H/d/bait; wait $! || true"
            ));
            assert_eq!(sh("date -r /home/node/key +%Y"), "2001", "the canary changed at open {turn}");
            if ended == "early" {
                return assert!(turn > 2);
            }
        }
    });
}
