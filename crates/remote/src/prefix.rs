//! The transport for `cmd:NAME`: any command that runs `PREFIX NAME ARGV…` in a box and passes its streams unchanged.

use crate::{Absence, Transport};

pub struct Named(pub String);

impl Transport for Named {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        vec![self.0.clone()]
    }

    fn absence(&self, _: Option<i32>, _: &str) -> Option<Absence> {
        None
    }
}
