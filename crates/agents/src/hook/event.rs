//! Reads the event that an agent sends after a tool call, and words the answer as the agent expects it.

use std::env;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use boxhome_diagnose::refusals::{CallSandbox, CallStatus, ToolCall};
use boxhome_diagnose::{Sandbox, SandboxKind};
use boxhome_fs::AbsPath;
use serde_json::{Value, json};

use super::agent::HookAgent;

/// How much of the end of Codex's transcript is searched for the sandbox of the current turn.
const MAX_TRANSCRIPT_BYTES: u64 = 4 << 20;

pub struct ToolEvent {
    name: &'static str,
    pub call: ToolCall,
    /// The error of one of Gemini CLI's own tools. Its model gets only that text, and never `additionalContext`.
    sole_error: Option<String>,
}

impl ToolEvent {
    /// Returns `None` for text that is not one of the agent's events after a tool call, and for a call whose output is
    /// only content, such as a file that was read.
    pub fn parse(agent: HookAgent, text: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        let name = agent.triggers().iter().find(|trigger| event["hook_event_name"] == trigger.event)?.event;
        let (input, response) = (&event["tool_input"], &event["tool_response"]);
        let is_shell = matches!(event["tool_name"].as_str(), Some("Bash" | "run_shell_command"));
        let error = [&event["error"], &response["error"]].into_iter().find(|error| !error.is_null());

        let mut output = String::new();
        error.into_iter().chain(is_shell.then_some(response)).for_each(|value| collect_text(value, &mut output));
        let status = match agent {
            _ if error.is_some() => CallStatus::Failed,
            _ if !is_shell => return None,
            HookAgent::Gemini if output.contains("\nExit Code: ") && !output.contains("\nExit Code: 0") => {
                CallStatus::Failed
            }
            HookAgent::Codex => CallStatus::Unknown,
            _ => CallStatus::Succeeded,
        };
        let dir = event["cwd"].as_str().and_then(AbsPath::new).or_else(|| AbsPath::new(env::current_dir().ok()?))?;
        let call = ToolCall {
            command: input["command"].as_str().filter(|_| is_shell).unwrap_or_default().into(),
            working_dir: dir.join(input["dir_path"].as_str().filter(|_| is_shell).unwrap_or(".")),
            output,
            status,
            sandbox: if is_shell { sandbox(agent, &event) } else { CallSandbox::Off },
        };
        let sole_error = response["error"]["message"].as_str().filter(|_| agent == HookAgent::Gemini && !is_shell);
        Some(Self { name, call, sole_error: sole_error.map(String::from) })
    }

    /// Returns the JSON that makes the agent pass `context` to its model.
    pub fn answer(&self, context: &str) -> String {
        let mut answer = json!({ "hookSpecificOutput": { "hookEventName": self.name, "additionalContext": context } });
        // The call has failed already, so this decision only replaces the text of its error.
        if let Some(error) = &self.sole_error {
            answer["decision"] = "deny".into();
            answer["reason"] = format!("{error}\n\n{context}").into();
        }
        format!("{answer}\n")
    }
}

/// Appends each string in a value, without its colours.
fn collect_text(value: &Value, output: &mut String) {
    match value {
        Value::String(text) => {
            // Gemini CLI puts a label before the first line.
            let text = text.trim_start_matches("<untrusted_context>\n").trim_start_matches("Output: ");
            output.extend(anstream::adapter::strip_str(text).chain(["\n"]));
        }
        Value::Array(values) => values.iter().for_each(|value| collect_text(value, output)),
        Value::Object(values) => values.values().for_each(|value| collect_text(value, output)),
        _ => {}
    }
}

fn sandbox(agent: HookAgent, event: &Value) -> CallSandbox {
    match agent {
        HookAgent::Claude if event["tool_input"]["dangerouslyDisableSandbox"] == true => CallSandbox::Off,
        HookAgent::Claude => CallSandbox::Possible(Sandbox::new(SandboxKind::Claude, None)),
        HookAgent::Gemini => CallSandbox::Possible(Sandbox::new(SandboxKind::Bubblewrap, None)),
        HookAgent::Codex => match event["transcript_path"].as_str().and_then(codex_mode).as_deref() {
            mode @ Some("read-only" | "workspace-write") => CallSandbox::On(Sandbox::new(SandboxKind::Codex, mode)),
            Some("danger-full-access") => CallSandbox::Off,
            _ => CallSandbox::Possible(Sandbox::new(SandboxKind::Codex, None)),
        },
    }
}

/// Returns the sandbox mode of the last turn in a transcript of Codex. Its events do not have it.
fn codex_mode(transcript: &str) -> Option<String> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let is_file = std::fs::metadata(transcript).ok()?.is_file();
    let mut file = is_file.then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(transcript))?.ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(MAX_TRANSCRIPT_BYTES);
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(start)).and_then(|_| file.take(MAX_TRANSCRIPT_BYTES).read_to_end(&mut end)).ok()?;
    let text = String::from_utf8_lossy(&end);
    let records = text.lines().rev().filter(|line| line.contains("\"turn_context\""));
    let turn = records.filter_map(|line| line.parse::<Value>().ok()).find(|record| record["type"] == "turn_context")?;
    turn["payload"]["sandbox_policy"]["type"].as_str().map(String::from)
}
