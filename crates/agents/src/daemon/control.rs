//! Queries the daemon's state over its control socket, which speaks JSON-RPC in a WebSocket.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use boxhome_fs::{AbsPath, escape};
use boxhome_sys::peer;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{self, Pid};
use serde_json::{Value, json};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

use super::files;
use crate::daemon_state::SocketHealth;

const MIN_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;
/// The client name of Codex's own health check. Codex labels all its later requests with the name of its first client,
/// unless that client has this name.
const CLIENT_NAME: &str = "codex_app_server_daemon";

/// What was learned from the control socket.
pub struct SocketProbe {
    pub health: SocketHealth,
    pub pid: Option<Pid>,
    pub version: Option<String>,
    pub remote_control: Option<String>,
    pub paired: Option<bool>,
}

/// Queries the daemon, waiting until `until` and for at least [`MIN_TIMEOUT`]. Codex greets one client at a time and
/// runs programs to do so, so on a slow box a retry would only lengthen its queue.
pub fn query(socket: &AbsPath, until: Instant) -> SocketProbe {
    let (mut probe, stream) = find_listener(socket);
    if let Some(stream) = stream {
        handshake(stream, &mut probe, until);
    }
    probe
}

/// Connects and identifies the listener without sending anything. The stream is returned if the listener is the user's.
pub fn find_listener(socket: &AbsPath) -> (SocketProbe, Option<UnixStream>) {
    let bare = |health| SocketProbe { health, pid: None, version: None, remote_control: None, paired: None };
    let stream = match connect(socket) {
        Ok(stream) => stream,
        // The listener's backlog is full.
        Err(Errno::AGAIN) => return (bare(SocketHealth::Silent), None),
        Err(_) if files::exists(socket) => return (bare(SocketHealth::Stale), None),
        Err(_) => return (bare(SocketHealth::Absent), None),
    };
    match peer::uid_and_pid(stream.as_fd()) {
        Ok((uid, _)) if uid != process::geteuid().as_raw() => (bare(SocketHealth::Foreign), None),
        peer => {
            // gVisor reports the caller's own pid as the peer's.
            let pid = peer.ok().and_then(|(_, pid)| Pid::from_raw(pid)).filter(|&pid| pid != process::getpid());
            (SocketProbe { pid, ..bare(SocketHealth::Silent) }, Some(stream))
        }
    }
}

fn connect(socket: &AbsPath) -> rustix::io::Result<UnixStream> {
    // A socket address holds only 108 bytes, so newer versions of Codex make this a symlink to a shorter path.
    let address = SocketAddrUnix::new(fs::canonicalize(socket).map_err(|_| Errno::NOENT)?)?;
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let stream = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&stream, &address)?;
    rustix::io::ioctl_fionbio(&stream, false)?;
    Ok(stream.into())
}

fn timeout_until(until: Instant) -> Duration {
    until.saturating_duration_since(Instant::now()).max(MIN_TIMEOUT)
}

fn handshake(stream: UnixStream, probe: &mut SocketProbe, until: Instant) -> Option<()> {
    stream.set_read_timeout(Some(timeout_until(until))).and(stream.set_write_timeout(Some(MIN_TIMEOUT))).ok()?;
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_BYTES)).max_frame_size(Some(MAX_BYTES));
    let (mut socket, _) = tungstenite::client::client_with_config("ws://localhost/", stream, Some(limits)).ok()?;
    let client = json!({ "name": CLIENT_NAME, "title": "boxhome", "version": env!("CARGO_PKG_VERSION") });
    let params = json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } });
    let greeting =
        call(&mut socket, json!({ "id": 1, "method": "initialize", "params": params }), timeout_until(until))?;
    probe.health = SocketHealth::Answering;
    // As in "codex_cli_rs/0.169.0 (Debian 12.0.0; x86_64)".
    probe.version =
        greeting["userAgent"].as_str().and_then(|agent| agent.split_once('/')?.1.split(' ').next()).map(escape);

    socket.send(Message::text(json!({ "method": "initialized" }).to_string())).ok()?;
    let remote = call(&mut socket, json!({ "id": 2, "method": "remoteControl/status/read" }), MIN_TIMEOUT)?;
    probe.remote_control = remote["status"].as_str().map(escape);
    probe.paired = Some(remote["environmentId"].is_string());
    socket.close(None).ok()
}

/// Sends a request and returns its result, skipping any notifications that come first.
fn call(socket: &mut WebSocket<UnixStream>, request: Value, timeout: Duration) -> Option<Value> {
    let deadline = Instant::now() + timeout;
    socket.get_ref().set_read_timeout(Some(timeout)).ok()?;
    socket.send(Message::text(request.to_string())).ok()?;
    while Instant::now() < deadline {
        let reply: Value = serde_json::from_slice(&socket.read().ok()?.into_data()).unwrap_or_default();
        if reply["id"] == request["id"] && reply.get("method").is_none() {
            return reply.get("result").cloned();
        }
    }
    None
}
