//! Parses the completion record: the last line of a command's output, which shows that the output is whole.

use super::trouble::{Kind, Trouble};
use super::{Provider, Ran};
use crate::relay::{self, Reply};
use crate::shell::{self, Line};

/// The last line that cloud.sh prints. The script's other lines have no digest to show that they are whole.
const END: &str = "end";

pub enum Heard {
    Reply(Box<Reply>),
    /// The script's last line before `end`, and all other output.
    Script(Line, String),
}

/// Finds the completion record among whatever a login script printed or the provider merged in.
pub fn hear(provider: &dyn Provider, ran: &Ran) -> Result<Heard, Trouble> {
    // A terminal adds carriage returns, and some providers trim the last newline.
    let output: Vec<_> = ran.output.iter().copied().filter(|&byte| byte != b'\r').chain([b'\n']).collect();
    let mut rest = &output[..];
    let mut lines: Vec<_> = std::iter::from_fn(|| shell::hear(&mut rest).ok()).collect();
    let complaint = || {
        // Leave out records and their fragments, which mean nothing to a person.
        let is_words = |line: &&str| !line.starts_with("boxhome: ") && line.split(' ').all(|word| word.len() < 200);
        let all = provider.redact(String::from_utf8_lossy(&[&output[..], &ran.errors].concat()).into());
        all.lines().filter(is_words).collect::<Vec<_>>().join(" ").trim().to_owned()
    };
    match (lines.pop(), lines.pop(), ran.status) {
        (Some(line), _, Some(0)) if line.0 == relay::REPLY => {
            let reply = relay::from_word(&line.1).ok_or(Kind::Garbled.with("its completion record is damaged"))?;
            Ok(Heard::Reply(Box::new(reply)))
        }
        (Some(end), Some(line), Some(0)) if end.0 == END && line.0 != "helper" => Ok(Heard::Script(line, complaint())),
        (.., Some(0)) => Err(Kind::Garbled.with("its completion record is missing")),
        (.., Some(126 | 127)) => {
            Err(Kind::NoHelper.with(format!("/bin/sh or boxhome does not start ({})", complaint())))
        }
        (.., Some(status @ 1..128)) => Err(Kind::Lasting.with(format!("a command exited {status} ({})", complaint()))),
        _ => Err(Kind::Passing.with("a command was killed")),
    }
}
