//! Has Codex bring its index of conversations up to date.
//!
//! `resume --last` takes the newest conversation that the index has for a directory, and reads the rollouts only if it
//! has none. A search makes Codex index the rollouts that it finds, and loads none of them.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_EXIT_WAIT: Duration = Duration::from_millis(500);

/// Indexes the rollout that was modified last. `codex` is the program, with no arguments yet.
pub fn index_newest(mut codex: Command) -> io::Result<()> {
    codex.arg("app-server").current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = codex.spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).expect("both are pipes");
    let (answered, answer) = mpsc::channel();
    thread::spawn(move || {
        let messages = BufReader::new(output).lines().map_while(Result::ok);
        for message in messages.flat_map(|line| serde_json::from_str::<Value>(&line)) {
            if message["id"] == 2 {
                let _ = answered.send(());
            }
        }
    });
    let client = json!({ "clientInfo": { "name": "boxhome", "version": env!("CARGO_PKG_VERSION") } });
    let search =
        json!({ "searchTerm": "", "sortKey": "updated_at", "limit": 1, "sourceKinds": ["cli", "vscode", "exec"] });
    let initialize = json!({ "id": 1, "method": "initialize", "params": client });
    let list = json!({ "id": 2, "method": "thread/list", "params": search });
    let sent = input.write_all(format!("{initialize}\n{list}\n").as_bytes());
    let outcome = sent.and_then(|()| answer.recv_timeout(MAX_WAIT).map_err(io::Error::other));

    // The server ends with its input, and the thread then drops its end of the channel.
    drop(input);
    let _ = answer.recv_timeout(MAX_EXIT_WAIT);
    let _ = server.kill();
    server.wait().and(outcome)
}
