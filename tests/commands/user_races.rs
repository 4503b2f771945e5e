//! `doctor` and `daemon` follow links, so all that guards a canary of root's is that they write as the user.

use crate::racing::*;
use crate::shell::*;

#[test]
fn doctor_probes_nothing_of_roots_that_is_swapped_in() {
    in_box(|| Arena::narrow().race(&[format!("{DOCTOR} $H/w/* $H/w/p*/m")], |ran| ran.out.contains("\"checked\":")));
}

#[test]
fn daemon_writes_nothing_of_roots_that_is_swapped_in() {
    in_box(|| {
        let arena = Arena::narrow();
        sh("ln -s /bin/false /opt/bin/codex");
        agent("mkdir -p .local/state; ln -s ~/w/d0 .local/state/boxhome; ln -s ~/w/d1 .codex");
        let actions = "for action in 'enable --remote-control' restore disable; do boxhome daemon $action codex --user agent; done";
        arena.race(&[actions], |ran| ran.status == 0);
    });
}
