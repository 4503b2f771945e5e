//! Faults that other tools have had, each replayed from its public description. SECURITY.md lists them all.

use std::fs;

use crate::shell::*;
use crate::trees::*;

const UNPACK: &str = "boxhome unpack --json a.tar out";

/// `test` gets a directory ./outside with one file, and must leave it as it is.
fn beside_a_canary(test: impl FnOnce()) {
    in_box(|| {
        sh("mkdir -m 700 outside; echo safe > outside/f");
        let before = stamps("outside");
        test();
        assert_eq!((stamps("outside"), sh("cat outside/f")), (before, "safe".into()));
    });
}

#[test]
fn cve_2017_18078_a_hard_link_to_roots_file_is_not_taken() {
    in_box(|| {
        sh("touch /home/shadow $H/stray; ln /home/shadow $H/link");
        report(FIX, 0).finding("skipped-hard-link", "~/link");
        assert_eq!(["/home/shadow", "~/stray"].map(owner), [0, AGENT]);
    });
}

#[test]
fn cve_2018_6954_a_symlink_in_the_middle_of_a_configured_path_is_not_followed() {
    beside_a_canary(|| {
        sh("echo 'writable = [\"~/cache/f\"]' > /etc/boxhome.toml; as-agent ln -s /srv/outside $H/cache");
        report(FIX, 1).finding("skipped-link", "~/cache");
    });
}

#[test]
fn cve_2018_1002100_a_name_with_a_parent_component_is_refused() {
    beside_a_canary(|| {
        craft("add('asked-for/../../outside/f')");
        Finding(&report(UNPACK, 1).findings()[0]).has("code", "unsafe-entry").says(&["`..`"]);
    });
}

#[test]
fn cve_2019_1002101_nothing_is_written_through_a_symlink_of_the_same_archive() {
    beside_a_canary(|| {
        craft("add('l', SYMTYPE, linkname='/srv/outside'); add('l/f')");
        report(UNPACK, 1).only_error("unsafe-entry", "/srv/out/l");
    });
}

/// Each symlink stays inside by its own text, and together they lead out.
#[test]
fn cve_2019_11251_nothing_is_made_through_two_symlinks() {
    beside_a_canary(|| {
        craft(
            "add('a/b', SYMTYPE, linkname='..'); add('c', SYMTYPE, linkname='a/b/../outside'); add('c/new', SYMTYPE, linkname='x')",
        );
        report(UNPACK, 1).only_error("unsafe-entry", "/srv/out/c");
    });
}

#[test]
fn cve_2018_20990_a_file_is_not_written_into_the_symlink_or_hard_link_that_has_its_name() {
    beside_a_canary(|| {
        craft(
            "add('h', LNKTYPE, linkname='../outside/f'); add('h'); add('l', SYMTYPE, linkname='../outside/f'); add('l')",
        );
        report(UNPACK, 1);
        assert_eq!(sh("cat out/h out/l"), "evilevil");
    });
}

#[test]
fn cve_2026_33056_a_directorys_mode_is_not_set_through_the_symlink_that_has_its_name() {
    beside_a_canary(|| {
        craft("add('l', SYMTYPE, linkname='../outside'); add('l', DIRTYPE, mode=0o777)");
        report(UNPACK, 1).only_error("unsafe-entry", "/srv/out/l");
    });
}

/// The one file of the archive holds another archive, all of which only its PAX size counts in.
fn hides_nothing_behind(header_size: usize) {
    in_box(|| {
        sh(&format!(
            "touch smuggled; tar -b1 -cf tail smuggled; head -c {header_size} /dev/zero | cat - tail > inner; python3 -c \"
import tarfile
inner, member = open('inner', 'rb').read(), tarfile.TarInfo('outer')
member.size, member.pax_headers = {header_size}, {{'size': str(len(inner))}}
open('a.tar', 'wb').write(member.tobuf(tarfile.PAX_FORMAT) + inner + bytes(1024))\""
        ));
        report(UNPACK, 0);
        assert_eq!(sh("cmp inner out/outer; ls out"), "outer");
    });
}

#[test]
fn cve_2025_62518_a_pax_size_counts_where_the_header_says_0() {
    hides_nothing_behind(0);
}

#[test]
fn cve_2026_33055_a_pax_size_counts_where_the_header_has_another() {
    hides_nothing_behind(512);
}

#[test]
fn each_test_that_the_security_page_names_is_there() {
    let rows = include_str!("../../SECURITY.md").lines().filter(|line| line.starts_with('|') && line.contains("CVE-"));
    let mut count = 0;
    for row in rows {
        let [_, file, _, test, _] = row.split('`').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let source = fs::read_to_string(format!("{}/tests/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(source.contains(&format!("#[test]\nfn {test}(")), "{row}");
        assert!(
            row.contains(&test[..test.match_indices('_').nth(2).unwrap().0].to_uppercase().replace('_', "-")),
            "{row}"
        );
        count += 1;
    }
    assert!(count >= 16);
}
