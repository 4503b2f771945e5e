//! Has Codex bring its index up to date with one conversation.
//!
//! `resume --last` takes the newest conversation that the index has for a directory, and reads the rollouts only if it
//! has none. Reading a conversation adds it to the index, and a search refreshes those that it finds. Neither loads the
//! conversation or writes to its rollout.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_EXIT_WAIT: Duration = Duration::from_millis(500);
const MAX_SEARCH_CHARS: usize = 80;
/// Otherwise the server fetches its catalog of plugins with git, and reports its start.
const QUIET_SETTINGS: [&str; 3] = ["features.plugins=false", "features.apps=false", "analytics.enabled=false"];

struct AppServer {
    input: ChildStdin,
    answers: Receiver<Value>,
}

impl AppServer {
    fn call(&mut self, method: &str, params: Value) -> io::Result<Value> {
        self.input
            .write_all(format!("{}\n", json!({ "id": method, "method": method, "params": params })).as_bytes())?;
        self.answers.recv_timeout(MAX_WAIT).map_err(io::Error::other)
    }

    fn refresh(&mut self, id: &str) -> io::Result<()> {
        self.call("initialize", json!({ "clientInfo": { "name": "boxhome", "version": env!("CARGO_PKG_VERSION") } }))?;
        let thread = &self.call("thread/read", json!({ "threadId": id }))?["result"]["thread"];
        let title = thread["name"].as_str().or(thread["preview"].as_str()).unwrap_or_default();
        let search = json!({
            "searchTerm": title.chars().take(MAX_SEARCH_CHARS).collect::<String>(),
            "sortKey": "updated_at",
            "sourceKinds": ["cli", "vscode", "exec"],
            "modelProviders": [],
        });
        self.call("thread/list", search).map(drop)
    }
}

/// `codex` is the program, with no arguments yet.
pub fn refresh(mut codex: Command, id: &str) -> io::Result<()> {
    codex.args(QUIET_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    codex.arg("app-server").current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = codex.spawn()?;
    let (input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are pipes");
    let (answered, answers) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        let messages = lines.flat_map(|line| serde_json::from_str::<Value>(&line));
        messages.filter(|message| message["method"].is_null()).try_for_each(|answer| answered.send(answer))
    });
    let mut server = AppServer { input, answers };
    let outcome = server.refresh(id);

    // The server ends with its input, and the thread then drops its end of the channel.
    drop(server.input);
    let _ = server.answers.recv_timeout(MAX_EXIT_WAIT);
    let _ = process.kill();
    process.wait().and(outcome)
}
