//! `doctor` and `fix` in several boxes at once.

use crate::shell::*;

/// `dead` cannot be reached, `hung` never answers, and the others are chroots.
const CLIENT: &str = "printf '#!/bin/sh\\ncase $1 in dead*) exit 1;; hung*) exec sleep 600;; esac; exec enter \"$@\"\\n' > /opt/bin/client; chmod +x /opt/bin/client";

#[test]
fn each_box_has_its_own_report_and_the_highest_status_counts() {
    in_box_with(&["busybox"], || {
        sh(&format!("{CLIENT}; engine chroot good 1000; engine chroot bad 1001; mkdir bad$H/.codex"));
        let fleet = |command: &str, names: &str, status| {
            let boxes: String = names.split(' ').map(|name| format!(" --box cmd:{name}")).collect();
            let whole = report(&format!("boxhome {command} --json --rsh client{boxes}"), status);
            let brief = |one: &serde_json::Value| {
                format!("{} {} {} {}", one["box"], one["ok"], one["user"]["uid"], one["error"]["code"]).replace('"', "")
            };
            (whole.0["boxes"].as_array().unwrap().iter().map(brief).collect::<Vec<_>>(), whole.count("failed"))
        };
        assert_eq!(
            fleet("doctor", "good bad good", 1),
            (vec!["cmd:good true 1000 null".into(), "cmd:bad false 1001 null".into()], 1)
        );
        let shown = run("boxhome doctor --rsh client --box cmd:bad --box cmd:dead --box cmd:good").out;
        assert!(
            [
                "cmd:bad error[wrong-owner]",
                "cmd:dead error: cannot reach",
                "cmd:good ok: checked",
                "\nfailed: 1 of 3 boxes ok\n"
            ]
            .iter()
            .all(|line| shown.contains(line)),
            "{shown}"
        );
        let (boxes, failed) = fleet("fix --jobs 1 --timeout 8", "hung dead bad", 3);
        assert_eq!(
            (boxes.join(", "), failed),
            ("cmd:hung false null timeout, cmd:dead false null unreachable, cmd:bad true 1001 null".into(), 2)
        );
        assert_eq!(fleet("doctor", "good bad", 0).1, 0);
    });
}

#[test]
fn no_more_boxes_than_jobs_are_open_at_once_however_many_there_are() {
    in_box(|| {
        sh(
            "mkdir open; printf '#!/bin/sh\\nmkdir open/$1; ls open | wc -l >> counts; sleep 1; rmdir open/$1\\n' > /opt/bin/client; chmod +x /opt/bin/client",
        );
        report("boxhome doctor --json --rsh client --jobs 3 $(seq -f --box=cmd:%g 9)", 3);
        assert_eq!(sh("sort -n counts | tail -1"), "3");
        let many = report("ulimit -n 64; boxhome doctor --json --rsh false --jobs 200 $(seq -f --box=cmd:%g 200)", 3);
        assert_eq!(
            many.0["boxes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|one| one["error"]["message"].as_str().unwrap().contains("false exited 1"))
                .count(),
            200
        );
    });
}

#[test]
fn boxes_that_hang_wait_side_by_side_on_bounded_threads_and_descriptors() {
    in_box(|| {
        // Of 200, every fourth hangs, every fiftieth is this very box, and the rest are dead.
        let client = r#"#!/bin/bash
            n=$1; shift; ((n % 50 == 1)) && exec "$@"; ((n % 4)) && exit 1
            threads=(/proc/$PPID/task/*) open=(/proc/$PPID/fd/*)
            echo $(pgrep -c -x sleep) ${#threads[@]} ${#open[@]} >> /srv/counts; exec sleep 600"#;
        sh(&format!(
            "echo {} > /opt/bin/client; chmod +x /opt/bin/client; cp /opt/bin/boxhome /usr/local/bin",
            quoted(client)
        ));
        let line = format!("ulimit -n 1024; {DOCTOR} /tmp --rsh client --timeout 12 $(seq -f --box=cmd:%g 200)");
        let fleet = report(&line, 3);
        let boxes = fleet.0["boxes"].as_array().unwrap();
        let count = |code: Option<&str>| boxes.iter().filter(|one| one["error"]["code"].as_str() == code).count();
        assert_eq!([None, Some("timeout"), Some("unreachable")].map(count), [4, 50, 146]);
        let [hanging, threads, descriptors] = [1, 2, 3]
            .map(|column| sh(&format!("cut -d' ' -f{column} counts | sort -n | tail -1")).parse::<u32>().unwrap());
        assert!(hanging > 32 && threads <= 1024 / 12 && descriptors < 512, "{hanging} {threads} {descriptors}");
        assert_eq!(sh("pgrep -r S -x sleep || true"), "");
    });
}
