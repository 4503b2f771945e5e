//! `ssh:[USER@]HOST`. Ports, keys and jump hosts come from the user's own ssh configuration.

use crate::{Absence, Transport};

/// What ssh exits with where it failed itself.
const OWN_FAILURE: i32 = 255;

pub struct Host(pub String);

impl Transport for Host {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        // A terminal, which the configuration may ask for, would change the bytes.
        vec!["-T".into(), self.0.replace(['[', ']'], "")]
    }

    fn absence(&self, status: Option<i32>, _: &str) -> Option<Absence> {
        (status == Some(OWN_FAILURE)).then_some(Absence::NoWay)
    }
}
