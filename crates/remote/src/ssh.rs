//! The transport for `ssh:[USER@]HOST`. Ports, keys and jump hosts come from the user's ssh configuration.

use crate::{ConnectFailure, Transport};

/// The exit status of ssh when it fails itself, and not the command.
const SSH_ERROR_STATUS: i32 = 255;

pub struct SshTransport(pub String);

impl Transport for SshTransport {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        // The configuration may ask for a terminal, which would alter the bytes.
        vec!["-T".into(), self.0.replace(['[', ']'], "")]
    }

    fn connect_failure(&self, status: Option<i32>, _: &str) -> Option<ConnectFailure> {
        (status == Some(SSH_ERROR_STATUS)).then_some(ConnectFailure::Unreachable)
    }
}
