//! The transport for `ssh:[USER@]HOST`. Ports, keys and jump hosts come from the user's ssh configuration.

use crate::{Absence, Transport};

/// The exit status of ssh when it fails itself, and not the command.
const OWN_FAILURE: i32 = 255;

pub struct Host(pub String);

impl Transport for Host {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        // The configuration may ask for a terminal, which would alter the bytes.
        vec!["-T".into(), self.0.replace(['[', ']'], "")]
    }

    fn absence(&self, status: Option<i32>, _: &str) -> Option<Absence> {
        (status == Some(OWN_FAILURE)).then_some(Absence::NoWay)
    }
}
