//! The binary when it is called as tini, with tini's options, environment variables and messages.

use std::ffi::OsString;
use std::process::{self, Command};
use std::{env, io};

use boxhome_fs::lookup::{EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND};
use boxhome_fs::{escape, text};
use boxhome_privileged::supervisor::{self, ProcessExit, Supervisor, SupervisorEvent};
use boxhome_sys::signal_relay::SignalRelay;
use boxhome_sys::startup;
use rustix::process::Signal;

use crate::report::emit;

/// The version line. Docker parses the number that follows its first two words.
const VERSION: &str = concat!("tini version 0.19.0 - boxhome ", env!("CARGO_PKG_VERSION"));
const USAGE: &str = "\
Usage: tini [OPTIONS] [--] PROGRAM [ARGS] | --version

Runs a program, passes signals on to it, and reaps orphans.

  -s            Adopt orphans although this is not process 1. Also TINI_SUBREAPER.
  -g            Send signals to the program's process group. Also TINI_KILL_PROCESS_GROUP.
  -p SIGNAL     Receive SIGNAL, such as SIGTERM, when the parent ends.
  -e EXIT_CODE  Exit 0 in place of EXIT_CODE. Can be repeated.
  -w            Warn of each orphan that is reaped.
  -v            Say more. Also TINI_VERBOSITY, which is 1 by default.
  -l            Show the licence.
  -h            Show this help.
";

const SIGNALS: [(&str, Signal); 28] = [
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("ILL", Signal::ILL),
    ("TRAP", Signal::TRAP),
    ("ABRT", Signal::ABORT),
    ("BUS", Signal::BUS),
    ("FPE", Signal::FPE),
    ("KILL", Signal::KILL),
    ("USR1", Signal::USR1),
    ("SEGV", Signal::SEGV),
    ("USR2", Signal::USR2),
    ("PIPE", Signal::PIPE),
    ("ALRM", Signal::ALARM),
    ("TERM", Signal::TERM),
    ("CHLD", Signal::CHILD),
    ("CONT", Signal::CONT),
    ("STOP", Signal::STOP),
    ("TSTP", Signal::TSTP),
    ("TTIN", Signal::TTIN),
    ("TTOU", Signal::TTOU),
    ("URG", Signal::URG),
    ("XCPU", Signal::XCPU),
    ("XFSZ", Signal::XFSZ),
    ("VTALRM", Signal::VTALARM),
    ("PROF", Signal::PROF),
    ("WINCH", Signal::WINCH),
    ("SYS", Signal::SYS),
];

#[derive(Default)]
struct TiniOptions {
    adopts_orphans: bool,
    signals_group: bool,
    warns_of_orphans: bool,
    verbosity: i64,
    parent_death: Option<Signal>,
    success_codes: Vec<u8>,
    command: Vec<OsString>,
}

/// A reason to exit without running a program.
enum TiniExit {
    Show(&'static str),
    Usage(String),
    BadValue(String),
}

pub fn run(name: &str, arguments: &[OsString]) -> u8 {
    // Debian's tini also accepts options among the program's arguments, and Alpine's does not. A command line that
    // Debian's would reject is parsed as Alpine's parses it.
    let parsed = match parse(arguments, env::var_os("POSIXLY_CORRECT").is_none()) {
        Err(TiniExit::Usage(_) | TiniExit::BadValue(_)) => parse(arguments, false),
        parsed => parsed,
    };
    match parsed {
        Ok(_) if startup::gained_privileges() => {
            fatal("boxhome does not run setuid, setgid or with file capabilities", 1)
        }
        Ok(options) => supervise(options),
        Err(TiniExit::Show(text)) => {
            emit::print(&format!("{}\n", text.trim_end()));
            0
        }
        Err(TiniExit::Usage(problem)) => {
            emit::note(&format!("{name}: {problem}\n{}", USAGE.trim_end()));
            1
        }
        Err(TiniExit::BadValue(problem)) => fatal(&problem, 1),
    }
}

fn parse(arguments: &[OsString], permutes: bool) -> Result<TiniOptions, TiniExit> {
    if arguments == ["--version"] {
        return Err(TiniExit::Show(VERSION));
    }
    let (mut options, mut words) = (TiniOptions { verbosity: 1, ..TiniOptions::default() }, arguments.iter());
    while let Some(word) = words.next().filter(|&word| word != "--") {
        let text = word.to_string_lossy();
        let Some(letters) = text.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            options.command.push(word.clone());
            if permutes { continue } else { break }
        };
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let mut value = || {
                let joined = Some(letters.by_ref().collect::<String>()).filter(|rest| !rest.is_empty());
                let value = joined.or_else(|| words.next().map(|word| word.to_string_lossy().into()));
                value.ok_or_else(|| TiniExit::Usage(format!("option requires an argument -- '{letter}'")))
            };
            let bad = |value: &str| TiniExit::BadValue(format!("Not a valid option for -{letter}: {}", escape(value)));
            match letter {
                's' => options.adopts_orphans = true,
                'g' => options.signals_group = true,
                'w' => options.warns_of_orphans = true,
                'v' => options.verbosity += 1,
                'e' => options
                    .success_codes
                    .push(value().and_then(|code| code.trim_start().parse().map_err(|_| bad(&code)))?),
                'p' => {
                    let name = value()?;
                    let known = SIGNALS.iter().find(|(known, _)| name.strip_prefix("SIG") == Some(known));
                    options.parent_death = Some(known.ok_or_else(|| bad(&name))?.1);
                }
                'h' => return Err(TiniExit::Show(USAGE)),
                'l' => return Err(TiniExit::Show(include_str!("../../LICENSE"))),
                _ => return Err(TiniExit::Usage(format!("invalid option -- '{}'", escape(letter.to_string())))),
            }
        }
    }
    options.command.extend(words.cloned());
    if options.command.is_empty() { Err(TiniExit::Usage("no program was given".into())) } else { Ok(options) }
}

fn supervise(options: TiniOptions) -> u8 {
    let is_set = |name| env::var_os(name).is_some();
    let set_verbosity = env::var_os("TINI_VERBOSITY").map(|level| level.to_string_lossy().trim().parse().unwrap_or(0));
    let verbosity = set_verbosity.unwrap_or(options.verbosity);
    let warn = |text: &str| (verbosity > 0).then(|| emit::note(&line("WARN ", text)));
    let inform = |text: &str| (verbosity > 1).then(|| emit::print(&(line("INFO ", text) + "\n")));

    let signals_group = options.signals_group || is_set("TINI_KILL_PROCESS_GROUP");
    let supervisor = Supervisor { relay: SignalRelay::block_all(), signals_group, follows_stops: false };
    if options.parent_death.is_some()
        && let Err(errno) = rustix::process::set_parent_process_death_signal(options.parent_death)
    {
        return fatal(&format!("Failed to set up parent death signal: {}", text::error_reason(&errno.into())), 1);
    }
    if (options.adopts_orphans || is_set("TINI_SUBREAPER"))
        && let Err(error) = supervisor::become_subreaper()
    {
        return fatal(&format!("Failed to register as child subreaper: {}", text::error_reason(&error)), 1);
    }
    if !supervisor::is_subreaper() {
        warn(
            "Tini is not running as PID 1 and isn't registered as a child subreaper, so it reaps no orphans. \
             Use -s, or set TINI_SUBREAPER.",
        );
    }

    let program = escape(&options.command[0]);
    let ending = supervisor.run(Command::new(&options.command[0]).args(&options.command[1..]), |event| {
        match event {
            SupervisorEvent::Started(pid) => {
                inform(&format!("Spawned child process '{program}' with pid '{}'", pid.as_raw_pid()))
            }
            SupervisorEvent::Reaped(pid) if options.warns_of_orphans => {
                warn(&format!("Reaped zombie process with pid={}", pid.as_raw_pid()))
            }
            SupervisorEvent::Reaped(_) => None,
            SupervisorEvent::NotForwarded(signal, error) => {
                warn(&format!("Cannot forward signal {signal}: {}", text::error_reason(&error)))
            }
        };
    });
    let status = match ending {
        Ok(ending) => {
            inform(&match ending {
                ProcessExit::Exited(status) => format!("Main child exited normally (with status '{status}')"),
                ProcessExit::Killed(signal) => format!("Main child exited with signal (with signal '{signal}')"),
            });
            ending.status()
        }
        Err(error) => {
            let status = match error.kind() {
                io::ErrorKind::NotFound => EXIT_NOT_FOUND,
                io::ErrorKind::PermissionDenied => EXIT_NOT_EXECUTABLE,
                _ => 1,
            };
            fatal(&format!("exec {program} failed: {}", text::error_reason(&error)), status)
        }
    };
    if options.success_codes.contains(&status) { 0 } else { status }
}

fn line(level: &str, text: &str) -> String {
    format!("[{level} tini ({})] {text}", process::id())
}

fn fatal(text: &str, status: u8) -> u8 {
    emit::note(&line("FATAL", text));
    status
}
