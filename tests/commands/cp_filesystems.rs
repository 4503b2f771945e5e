//! Copies where the filesystem refuses something, fills up, or the copy is killed.

use crate::shell::*;
use crate::trees::*;

/// A filesystem with no unnamed files, as NFS and gVisor are.
const FUSE: &str = "mkdir -p real fuse; bindfs real fuse";

#[test]
fn a_volume_that_refuses_rename_chmod_and_utime_gets_everything() {
    in_box_with(&["bindfs", "strace"], || {
        awkward_tree();
        sh(
            "mkdir -p real fuse; echo old > real/large; ln -s old real/link; bindfs --chmod-deny --chown-deny real fuse",
        );
        // bindfs cannot refuse these itself, so strace stands in.
        let copy = format!("{} {CP} src/. fuse", failing("rename,renameat,renameat2,utimensat,linkat", "ENOSYS"));
        let copied = report(&copy, 0);
        let codes: Vec<_> = copied.findings().iter().map(|found| found["code"].as_str().unwrap()).collect();
        assert!(
            codes.contains(&"non-atomic-write") && codes.contains(&"unsupported-operation") && codes.len() <= 3,
            "{codes:?}"
        );
        sh("diff -r --no-dereference src real");
        assert_eq!(report(&copy, 0).count("bytes"), 4, "only the hard link, which is a file of its own there");
    });
}

#[test]
fn a_file_that_is_a_mount_or_lies_in_a_shut_folder_is_written_in_place() {
    in_box(|| {
        sh(
            "mkdir src shut; seq 100000 | tee src/{bound,beside} >/dev/null; seq 200000 | tee host shut/f >/dev/null; chown agent host shut/f",
        );
        agent("touch bound");
        sh("mount --bind host $H/bound");
        let copied = report(&as_agent(&format!("{CP} /srv/src/. ~")), 0);
        assert_eq!(copied.all(), [format!("non-atomic-write {HOME}/bound")]);
        report(&as_agent(&format!("{CP} /srv/src/bound /srv/shut/f")), 0).finding("non-atomic-write", "/srv/shut/f");
        assert_eq!(
            sh(
                "cmp src/bound host; cmp src/bound shut/f; cmp src/beside $H/beside; ls -A /tmp $H | grep -c boxhome || true"
            ),
            "0"
        );
        sh("install -o node -m 666 /dev/null /tmp/trap");
        report(&as_agent(&format!("{CP} /srv/src/bound /tmp/trap")), 1);
        assert_eq!(sh("stat -c %s /tmp/trap; ls -A /tmp"), "0\ntrap");
    });
}

#[test]
fn a_full_disk_leaves_each_old_file_whole_and_a_second_run_finishes() {
    in_box_with(&["busybox"], || {
        chroot();
        sh(
            "mkdir src box/small; head -c 40M /dev/urandom > src/large; for n in {1..300}; do seq 5000 > src/small-$n; done",
        );
        for (copy, blocker) in
            [(format!("{CP} src/. box/small"), "/srv/box/small"), (format!("{TO_BOX} src/. cmd:box:/small"), "/small")]
        {
            sh("mount -t tmpfs -o size=2m none box/small; chmod -t box/small; echo old | tee box/small/{large,extra}");
            report(&format!("{copy} --delete"), 1).only_error("no-space", blocker);
            assert_eq!(sh("cat box/small/*"), "old\nold");
            sh("rm box/small/extra; mount -o remount,size=44m box/small");
            report(&copy, 1).only_error("no-space", blocker);
            assert_eq!(sh("diff -rq src box/small | grep -vc '^Only in src' || true"), "0");
            sh(&format!("mount -o remount,size=99m box/small; {copy}; diff -r src box/small; umount box/small"));
        }
    });
}

#[test]
fn a_kill_leaves_the_old_file_and_the_next_copy_tidies_up_but_not_after_a_live_one() {
    in_box_with(&["bindfs"], || {
        sh(&format!("{FUSE}; mkdir plain; mkfifo pipe; echo new > f"));
        for (folder, litter) in [("plain", "0"), ("fuse", "1")] {
            let count = format!("ls -A {folder} | grep -c boxhome || true");
            // The pipe takes the last of it only once the first has been written.
            let seen = sh(&format!(
                "echo old > {folder}/f; boxhome cp - {folder}/f < pipe & exec 3> pipe; head -c 3M /dev/urandom >&3
                 boxhome cp -q f {folder}/other; {count}; kill -9 $!; wait $! || true; cat {folder}/f
                 find {folder} -name '.boxhome*' -exec flock {{}} true \\;
                 boxhome cp -q f {folder}/; {count}; cat {folder}/f"
            ));
            assert_eq!(seen, format!("{litter}\nold\n0\nnew"));
        }
    });
}

#[test]
fn a_refusal_is_explained_as_doctor_would() {
    in_box(|| {
        sh(
            "mkdir -p src/{a,b} out/a ro; touch src/{a,b}/{1..50} src/f out/f; chattr +i out/f; mount -t tmpfs -o ro none ro; chown agent out",
        );
        let copied = report(&format!("{CP} --user agent src/. out"), 1);
        assert_eq!(copied.errors(), ["immutable /srv/out/f", "wrong-owner /srv/out/a"]);
        copied.finding("wrong-owner", "/srv/out/a").says(&["and 49 more"]);
        assert_eq!(copied.count("files"), 50);
        report(&format!("{CP} --user agent src ro/new"), 1).only_error("read-only-mount", "/srv/ro");
    });
}

#[test]
fn holes_stay_holes_and_a_kernel_without_newer_calls_does_as_well() {
    in_box_with(&["strace"], || {
        awkward_tree();
        sh(
            "truncate -s 1T vast; echo middle | dd of=vast bs=1M seek=99 conv=notrunc status=none; boxhome cp vast copy; cmp -n 200M vast copy",
        );
        assert_eq!(sh("stat -c '%s %b' copy"), sh("stat -c '%s %b' vast"));
        for (n, calls) in ["statx", "linkat", "clone3,flock"].iter().enumerate() {
            sh(&format!("rm -f src/same; {} boxhome cp src out{n}", failing(calls, "ENOSYS")));
            assert_eq!(shape(&format!("out{n}")), shape("src"), "{calls}");
        }
    });
}

#[test]
fn a_file_that_changes_while_it_is_read_is_reported() {
    in_box(|| {
        // Each change happens while pack waits for room in its pipe.
        let pack = |change: &str| {
            run(&format!("mkdir -p src; head -c 9M /dev/urandom > src/f; sleep 0.05; boxhome pack src --report r | {{ head -c 1M; {change}; cat; }} >/dev/null; cat r")).out
        };
        assert!(pack("echo more >> src/f").contains("\"live-file\""));
        assert!(pack("truncate -s 5M src/f").contains("shrank"));
    });
}
