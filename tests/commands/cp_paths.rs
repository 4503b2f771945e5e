//! `cp` on one machine: what each spelling of a source and a destination means.

use crate::shell::*;
use crate::trees::*;

#[test]
fn each_spelling_lands_where_docker_cp_puts_it() {
    in_box_with(&["dockerd", "busybox"], || {
        sh("engine docker; engine root root 1000; tar -C root -c . | docker import - image
            docker run -d --network none --name peer -v /srv/theirs:/theirs image sleep 600
            mkdir -p src/sub; touch src/f src/sub/g; ln -s src link");
        let sources = ["src", "src/", "src/.", "src/f", "link", "link/", "link/."];
        for (n, (source, to)) in
            sources.iter().flat_map(|s| ["new", "new/", "dir", "dir/"].map(|to| (s, to))).enumerate()
        {
            sh(&format!("mkdir -p {{ours,theirs}}/{n}/dir; boxhome cp {source} ours/{n}/{to}"));
            // docker cp makes no directory for a file.
            sh(&format!(
                "docker cp {source} peer:/theirs/{n}/{to} || {{ mkdir theirs/{n}/{to}; cp -P {source} theirs/{n}/{to}; }}"
            ));
            assert_eq!(names(&format!("ours/{n}")), names(&format!("theirs/{n}")), "{source} {to}");
        }
    });
}

#[test]
fn everything_arrives_as_it_is_whatever_the_umask() {
    in_box_with(&["git"], || {
        awkward_tree();
        sh(
            "cd src; git init -q; git add -A; git -c user.name=a -c user.email=a@localhost commit -qm all; touch new; chmod 750 .",
        );
        for umask in ["000", "077", "777"] {
            let copied = report(&format!("umask {umask}; {CP} src out/{umask}/copy"), 0);
            assert_eq!((copied.all(), &copied.0["user"]), (vec![], &serde_json::Value::Null));
            assert_eq!(shape(&format!("out/{umask}/copy")), shape("src"));
            assert_eq!((mode(&format!("out/{umask}")), mode(&format!("out/{umask}/copy"))), (0o755, 0o750));
            assert_eq!(sh(&format!("git -C out/{umask}/copy status --short")), "?? new");
        }
    });
}

#[test]
fn several_sources_go_into_a_directory_and_may_not_share_a_name() {
    in_box(|| {
        sh("mkdir -p a b/sub node_modules; echo 1 > a/f; echo 2 > b/f; touch b/sub/g x.log node_modules/m");
        report(&format!("{CP} a/f b/sub x.log node_modules out --exclude '*.log' --exclude node_modules/"), 0);
        assert_eq!(names("out"), "f sub sub/g");
        report(&format!("{CP} a x.log only --exclude '*.log'"), 0);
        assert_eq!(names("only"), "a a/f");
        report(&format!("{CP} a/f b/f twice"), 2).failed_with("usage", &["two sources are called f"]);
        for _ in 0..3 {
            assert_eq!(sh("boxhome cp -q a/. b/. merged; cat merged/f"), "2");
        }
        sh("mkdir many; touch many/{1..3000}; ulimit -n 64; boxhome cp many/* flat; diff -r many flat");
    });
}

#[test]
fn a_renamed_copy_leaves_the_sibling_with_the_sources_name_alone() {
    in_box(|| {
        sh("mkdir -p src/tree out/tree; echo new | tee src/f src/tree/f; echo old | tee out/f out/tree/f");
        let before = stamps("out/f out/tree");
        sh("boxhome cp src/f out/g; boxhome cp src/tree out/other --delete");
        assert_eq!((stamps("out/f out/tree"), sh("cat out/g out/other/f")), (before, "new\nnew".into()));
    });
}

#[test]
fn a_destination_that_is_a_symlink_is_written_through_and_kept() {
    in_box(|| {
        agent(
            "mkdir src real; echo new > src/f; echo old > old; ln -s real to-directory; ln -s old to-file; ln -s shared/auth.json to-none; ln -s gone/too to-no-directory; ln -s f src/link",
        );
        agent(
            "boxhome cp src/f to-directory; boxhome cp src/f to-file; boxhome cp src/f to-none; boxhome cp src to-no-directory",
        );
        assert_eq!(
            agent("cat real/f old shared/auth.json gone/too/f | uniq -c | xargs; find to-* -type l | wc -l"),
            "4 new\n4"
        );
        // A symlink takes the place of a symlink, and never of what that leads to.
        assert_eq!(agent("boxhome cp -q src/link to-file; readlink to-file; cat old"), "f\nnew");
        assert_eq!(agent("boxhome cp -qL src/link followed; stat -c %F followed"), "regular file");
    });
}

#[test]
fn standard_input_is_an_archive_or_else_one_file() {
    in_box(|| {
        sh("mkdir src dir; echo x > src/f; tar -C src -czf a.tgz .; seq 300000 | gzip > numbers");
        sh(
            "boxhome cp - unpacked < a.tgz; boxhome cp - kept.tgz < a.tgz; cmp a.tgz kept.tgz; cat numbers | boxhome cp - n; cmp n numbers",
        );
        assert_eq!(names("unpacked"), "f");
        assert_eq!(
            sh(
                "echo secret | boxhome cp -q --chmod 600 - new/token; : | boxhome cp -q - none; stat -c '%a %s' new/token none | xargs"
            ),
            "600 7 644 0"
        );
        report(&format!("echo x | {CP} - dir"), 2).failed_with("usage", &["name the file"]);
        assert_eq!(sh("boxhome cp src - | tar -t | xargs"), "src/ src/f");
    });
}

#[test]
fn a_request_that_cannot_be_meant_is_refused_and_changes_nothing() {
    in_box(|| {
        sh("mkdir -p src/sub; touch src/f file; mkfifo fifo; ln -s loop loop");
        let before = stamps("/srv");
        for (operands, status, code, words) in [
            ("missing out", 1, "io", "no such file"),
            ("file/ out", 1, "io", "not a directory"),
            ("fifo out", 1, "io", "FIFO"),
            ("src file", 2, "usage", "needs a directory"),
            ("file fifo", 2, "usage", "FIFO"),
            ("file file/below", 2, "usage", "/srv/file is not a directory"),
            ("file loop", 2, "usage", "never end"),
            ("file new/../x", 2, "usage", "`..`"),
            ("src src/sub", 2, "refused", "into itself"),
            ("src/. src", 2, "refused", "into itself"),
            ("src/sub/. src --delete", 2, "refused", "holds the source"),
            ("src/. /var --delete", 2, "refused", "part of the system"),
            ("src web:/app", 2, "usage", "docker:web:/app"),
            ("src docker:web", 2, "usage", "docker:web:PATH"),
            ("src cmd:web:/app", 2, "usage", "--rsh"),
            ("src ''", 2, "usage", "empty"),
            ("src docker:a:/x out", 2, "usage", "not on one machine"),
            ("src out --chmod 4755", 2, "usage", "4755"),
            ("src out --exclude '['", 2, "usage", "gitignore"),
            ("src out --user nobody-here", 2, "unknown-user", "nobody-here"),
            ("src ssh:-oProxyCommand=x:/y", 2, "usage", "cannot be a box's name"),
            ("src", 2, "usage", "DEST"),
        ] {
            report(&format!("{CP} {operands}"), status).failed_with(code, &[words]);
        }
        assert_eq!(stamps("/srv"), before);
        sh("boxhome cp src/. src/sub --exclude /sub; test -e src/sub/f");
    });
}

#[test]
fn what_cannot_be_copied_is_named_and_the_rest_arrives() {
    in_box(|| {
        agent(
            "mkdir src; cd src; touch fine shut; chmod 0 shut; mkfifo fifo; cp /bin/true suid; chmod 6755 suid; ln -s /etc out; ln -s ../.. up",
        );
        sh("mknod $H/src/null c 1 3");
        let copied = report(&as_agent(&format!("{CP} src copy")), 1);
        copied.only_error("copy-failed", "~/src/shut").says(&["Permission denied", "--exclude"]);
        copied.finding("skipped-path", "~/src/fifo");
        copied.finding("skipped-privileged", "~/src/null");
        copied.finding("skipped-privileged", "~/copy/suid");
        copied.finding("outside-link", "~/copy/out").says(&["and 1 more"]);
        assert_eq!((names("$H/copy"), mode("~/copy/suid")), ("fine out suid up".into(), 0o755));
    });
}

#[test]
fn a_tree_of_any_depth_is_copied_and_deleted_with_few_descriptors() {
    in_box(|| {
        sh("mkdir src empty; python3 -c \"
import os
os.chdir('src')
for _ in range(3000): os.mkdir('d'); os.mkdir('z'); open('f', 'w').close(); os.chdir('d')\"");
        assert_eq!(report(&format!("ulimit -n 96; {CP} src out"), 0).counts(), [3000, 0, 0]);
        assert_eq!(report(&format!("ulimit -n 96; {CP} empty/. out --delete"), 0).counts(), [0, 0, 9000]);
    });
}

#[test]
fn a_terminal_shows_progress_and_a_pipe_does_not() {
    in_box(|| {
        let slowly = "(head -c 1M /dev/urandom; sleep 2) | boxhome cp - out";
        let shown = sh(&format!("TERM=xterm script -qec {} /dev/null", quoted(slowly)));
        assert!(shown.contains("B/s") && shown.contains("copied 1 file (1.0 MB)"), "{shown}");
        assert_eq!(sh(&format!("{slowly} 2>&1")), "ok: copied 1 file (1.0 MB)");
    });
}
