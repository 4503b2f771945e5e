//! The transport for `cmd:NAME`: any command that runs `PREFIX NAME ARGV…` in a box and passes its streams unchanged.

use crate::{ConnectFailure, Transport};

pub struct PrefixTransport(pub String);

impl Transport for PrefixTransport {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        vec![self.0.clone()]
    }

    fn connect_failure(&self, _: Option<i32>, _: &str) -> Option<ConnectFailure> {
        None
    }
}
