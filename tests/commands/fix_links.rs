//! Symbolic and hard links.

use crate::shell::*;

#[test]
fn no_symlink_that_the_user_could_have_placed_is_followed() {
    in_box(|| {
        // Root made these symlinks. Where they lie is what counts.
        sh("mkdir -p /srv/secret/sub; touch /srv/secret/sub/key; ln -s /srv/secret $H/.codex; ln -s /srv/secret /tmp/link
            install -d -o agent /srv/mine; mkdir /srv/mine/roots; ln -s /srv/secret /srv/mine/roots/link");
        let before = stamps("/srv/secret");
        let done = report(FIX, 1);
        done.finding("skipped-link", "~/.codex").has("physical_path", "/srv/secret");
        done.finding("wrong-owner", "/srv/secret").has_no_command();
        for operand in [
            "$H/.codex",
            "$H/.codex/.",
            "$H/.codex/sub",
            "--sqlite $H/.codex",
            "/tmp/link/",
            "/srv/mine/roots/link/sub",
        ] {
            assert_eq!(report(&format!("{FIX} {operand}"), 1).count("changed"), 0);
        }
        // A home that is root's today may have been the user's yesterday.
        sh("chown root $H");
        report(&format!("{FIX} $H/.codex"), 1);
        assert_eq!(stamps("/srv/secret"), before);
    });
}

#[test]
fn a_symlink_is_not_followed_from_a_directory_that_an_unlisted_group_can_write() {
    in_box(|| {
        sh("mkdir /srv/secret; install -d -m 2775 -g 2000 /srv/volume; ln -s /srv/secret /srv/volume/work
            echo 'writable = [\"/srv/volume/work\"]' > /etc/boxhome.toml");
        report(FIX, 1).finding("skipped-link", "/srv/volume/work");
        assert_eq!(owner("/srv/secret"), 0);
    });
}

#[test]
fn root_reads_nothing_through_a_planted_symlink() {
    in_box(|| {
        sh("mkdir -m 700 /srv/secret; echo x > /srv/secret/f; touch -a -d 2000-01-01 /srv/secret{,/f}");
        agent("ln -s /srv/secret .codex; ln -s /srv/secret .ssh");
        run(&format!("{FIX}; {DOCTOR}"));
        assert_eq!(sh("stat -c %x /srv/secret{,/f} | cut -c1-4"), "2000\n2000");
    });
}

#[test]
fn a_symlink_that_only_root_could_have_placed_is_followed() {
    in_box(|| {
        sh("mkdir -p /var/home; mv $H /var/home; ln -s ../var/home/agent $H; chown -h agent $H; mkdir $H/.codex");
        assert_eq!(report(FIX, 0).all(), [""; 0]);
        assert_eq!((owner("/var/home/agent/.codex"), owner("/var/home")), (AGENT, 0));
    });
}

#[test]
fn a_file_is_taken_only_if_all_its_names_are_in_the_tree() {
    in_box(|| {
        sh("mkdir -p /home/store $H/{a,b,skip}; cd $H; touch /home/store/f a/inside a/partly
            ln /home/store/f a/f; ln /home/store/f b/f; ln a/inside b/inside; ln a/partly skip/partly");
        let done = report(&format!("{FIX} --exclude skip"), 0);
        assert_eq!(done.all(), ["a/f", "a/partly", "b/f"].map(|name| format!("skipped-hard-link {HOME}/{name}")));
        assert_eq!(["/home/store/f", "~/a/partly", "~/b/inside"].map(owner), [0, 0, AGENT]);
        report(&format!("{FIX} $H/a/f"), 1).finding("skipped-hard-link", "~/a/f");
        assert_eq!(owner("/home/store/f"), 0);
    });
}

#[test]
fn a_bind_of_a_file_does_not_count_as_one_of_its_names() {
    in_box_with(&["strace"], || {
        sh("touch /home/f $H/bound; ln /home/f $H/linked; mount --bind /home/f $H/bound");
        for prefix in [String::new(), failing("statx", "ENOSYS")] {
            report(&format!("{prefix} {FIX}"), 0);
            assert_eq!(owner("/home/f"), 0);
        }
    });
}

#[test]
fn more_hard_links_than_are_kept_in_memory_at_once() {
    in_box(|| {
        sh("mkdir /srv/t; mount -t tmpfs -o mode=755 t /srv/t; cd /srv/t; mkdir -p tree/a store; (cd tree/a; seq 70000 | xargs touch)
            cp -al tree/a tree/b; ln tree/a/{1,69999} store");
        let done = report(&format!("{FIX} /srv/t/tree"), 0);
        assert_eq!((done.count("changed"), done.count("skipped")), (3 + 2 * 69998, 4));
        assert_eq!(sh("find /srv/t -type f -uid 0 | wc -l"), "6");
    });
}

/// A stand-in: the switch is the whole machine's, so a file plays it.
#[test]
fn without_protected_hardlinks_the_guard_is_said_to_be_best_effort() {
    in_box(|| {
        sh("echo 0 > /srv/off; mount --bind /srv/off /proc/sys/fs/protected_hardlinks; touch $H/f");
        report(FIX, 0).finding("unprotected-hard-links", "/proc/sys/fs/protected_hardlinks").says(&["best effort"]);
    });
}

#[test]
fn roots_own_symlink_to_a_report_leads_through_none_of_the_users() {
    in_box(|| {
        sh("echo safe > key; ln -s $H/report roots-link; ln -s circle circle");
        for plant in ["ln -s /srv/key report", "mkfifo report"] {
            agent(&format!("rm -f report; {plant}"));
            sh("timeout 20 boxhome fix --user agent --report roots-link; grep -q schema $H/report");
            assert_eq!(sh("cat key"), "safe");
        }
        assert!(run("boxhome fix --user agent --report circle").err.contains("Too many levels"));
        assert!(sh("boxhome fix -q --user agent --report /dev/stderr 2>&1 | cat").contains("schema"));
    });
}
