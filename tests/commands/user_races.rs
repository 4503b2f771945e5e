//! `doctor` and `daemon` follow symlinks, so all that guards a canary of root's is that they write as the user.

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
        agent("mkdir -p .local/state; ln -s ~/w/d0 .local/state/boxhome");
        let actions = "actions=('enable --remote-control' restore disable 'enable --no-start')";
        arena.race_by_name(&[format!("{actions}; CODEX_HOME=$H/w/d$n boxhome daemon ${{actions[n]}} codex -u agent")]);
    });
}
