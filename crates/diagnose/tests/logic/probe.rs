//! Real probes in a temporary directory, and the detection of sandboxes.

use std::fs;

use boxhome_diagnose::SandboxKind::{Bubblewrap, Claude, Codex, Landlock};
use boxhome_diagnose::probe::{RealProber, confinement};
use boxhome_diagnose::prober::Prober;
use boxhome_fs::access::operation::Operation;

use crate::fixture::Fixture;

#[test]
fn probes_succeed_and_leave_nothing_behind() {
    let fixture = Fixture::new();
    let home = fixture.top.join("home");
    for operation in [Operation::Create, Operation::MakeDir, Operation::Database, Operation::Read] {
        let failures = RealProber.probe(operation, &home).unwrap();
        assert!(failures.is_empty(), "{failures:?}");
        assert_eq!(fs::read_dir(&home).unwrap().count(), 0, "{operation:?}");
    }
}

#[test]
fn an_agents_variable_counts_only_with_another_sign_of_a_sandbox() {
    let fixture = Fixture::new();
    for (init, variable, landlock, expected) in [
        ("/sbin/init", "", false, None),
        ("/sbin/init", "CLAUDECODE", false, None),
        ("/sbin/init", "CODEX_THREAD_ID", false, None),
        ("/sbin/init", "CODEX_THREAD_ID", true, Some(Codex)),
        ("/sbin/init", "CODEX_SANDBOX", false, Some(Codex)),
        ("/sbin/init", "", true, Some(Landlock)),
        ("/usr/bin/bwrap\0--dev", "", false, Some(Bubblewrap)),
        ("/usr/bin/bwrap\0--dev", "CLAUDECODE", false, Some(Claude)),
    ] {
        let found = confinement::detect_for(&fixture.top, init.as_bytes(), |name| name == variable, landlock);
        assert_eq!(found.sandbox.map(|sandbox| sandbox.kind), expected, "{init} {variable}");
    }
}

#[test]
fn only_an_enforcing_apparmor_profile_confines() {
    let fixture = Fixture::new();
    fixture.dir("attr", 0o755);
    for (label, expected) in [
        ("docker-default (enforce)\n", Some("AppArmor, under the profile docker-default")),
        ("docker-default (complain)\n", None),
        ("unconfined\n", None),
    ] {
        fixture.file("attr/current", 0o644, label);
        assert_eq!(confinement::detect_for(&fixture.top, b"", |_| false, false).module.as_deref(), expected);
    }
}
