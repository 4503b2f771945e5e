//! For a holder of keys: the same kind of checks against a live service. Nothing runs this unless it is asked for.
//!
//! `BOXHOME_LIVE_BOXES='e2b:ID vercel:NAME' cargo test --test clouds live -- --ignored`

use std::env;

use crate::shell::*;
use crate::trees::*;

#[test]
#[ignore = "it needs live boxes and their keys"]
fn live_boxes() {
    let boxes = env::var("BOXHOME_LIVE_BOXES").expect("BOXHOME_LIVE_BOXES names the boxes");
    assert!(!boxes.trim().is_empty(), "BOXHOME_LIVE_BOXES names the boxes");
    let boxhome = quoted(std::fs::canonicalize(binary()).unwrap().to_str().unwrap());
    let here = sh("mktemp -d");
    env::set_current_dir(&here).unwrap();
    awkward_tree();
    sh("mkdir nothing; head -c 100M /dev/urandom > src/chunks");
    for (index, name) in boxes.split_whitespace().enumerate() {
        let (cp, there) = (format!("{boxhome} cp --json"), format!("{name}:boxhome-live-test"));
        assert_eq!(report(&format!("{cp} src/. {there} --delete"), 0).all(), [""; 0]);
        assert_eq!(report(&format!("{cp} src/. {there}"), 0).count("files"), 0);
        report(&format!("{cp} {there} back-{index}"), 0);
        assert_eq!(shape(&format!("back-{index}")), shape("src"));

        report(&format!("{cp} nothing {there}/ --user root"), 0);
        let doctor = format!("{boxhome} doctor --json --box {name} boxhome-live-test/nothing");
        let found = report(&doctor, 1);
        Finding(&found.findings()[0]).has("code", "wrong-owner").is_cured_for(&doctor);
        report(&format!("{cp} nothing/. {there} --delete"), 0);
    }
    sh(&format!("chmod -R u+w .; rm -r {}", quoted(&here)));
}
