//! `doctor` and `daemon` follow links, so all that guards a canary of root's is that they write as the user.

use crate::racing::*;
use crate::shell::*;

#[test]
fn doctor_probes_nothing_of_roots_that_is_swapped_in() {
    in_box(|| Arena::wide().race(&[format!("{DOCTOR} $H/w/* $H/w/p*/m")], |ran| ran.out.contains("\"checked\":")));
}

#[test]
fn daemon_writes_nothing_of_roots_that_is_swapped_in() {
    in_box(|| {
        let arena = Arena::narrow();
        sh("ln -s /bin/false /opt/bin/codex");
        agent("mkdir -p state/{0..3}; for n in {0..3}; do ln -s ~/w/d$n state/$n/boxhome; done");
        let places = "XDG_STATE_HOME=$H/state/$n CODEX_HOME=$H/w/d$n";
        let daemon = |action| format!("{places} boxhome daemon {action} codex --user agent");
        arena.race_by_name(&[format!(
            "{}; {}; {}",
            daemon("enable --remote-control"),
            daemon("restore"),
            daemon("disable")
        )]);
    });
}
