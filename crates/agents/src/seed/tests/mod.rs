//! Whole seeds between two temporary homes.

mod adapting;
mod merging;
mod privacy;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, thread};

use boxhome_copy::{CopyResult, Endpoint};
use boxhome_fs::Environment;
use boxhome_protocol::Client;

use super::request::{SeedMessage, SeedOptions, SentCredentials};
use super::{SeedOutcome, receive, seed};
use crate::testing::{TestHome, channel};

/// A seed from the project `app` in the host's home.
struct TestSeed<'a> {
    profile: &'a str,
    credentials: SentCredentials,
    /// Whether the project is at `ws` in the box's home.
    is_pushed: bool,
    /// A variable of the box, as `NAME=VALUE`.
    box_variable: &'a str,
    /// Runs after the host has read its files, and before the box answers.
    meanwhile: &'a dyn Fn(),
}

impl<'a> TestSeed<'a> {
    fn of(profile: &'a str) -> Self {
        Self { profile, credentials: SentCredentials::None, is_pushed: true, box_variable: "", meanwhile: &|| {} }
    }

    fn run(&self, host: &TestHome, guest: &TestHome) -> (CopyResult, SeedOutcome) {
        let (project, box_dir) = (host.path.join("app"), guest.path.join("ws"));
        let options = SeedOptions {
            profiles: &[self.profile.into()],
            credentials: self.credentials,
            exclude: &["*.log".into()],
            project: Some(&project),
            box_dir: self.is_pushed.then_some(&box_dir),
            installs_hook: false,
        };
        // The box's tools are the stand-ins in its own `bin`, so that no real one is started.
        let tool = format!("bin/{}", self.profile);
        if guest.read(&tool).is_none() {
            write_script(guest, &tool, "#!/bin/sh\n");
        }
        let path = format!("PATH={}/bin", guest.path.display());
        let box_environment = &Environment::from_entries([path.as_bytes(), self.box_variable.as_bytes()].into_iter());
        let host_environment = &Environment::from_entries([&b"PATH=/usr/bin:/bin"[..]].into_iter());
        let mut result = CopyResult::default();
        let outcome = thread::scope(|scope| {
            let mut connect = |message: SeedMessage| {
                (self.meanwhile)();
                let (near, far) = UnixStream::pair().unwrap();
                scope.spawn(move || {
                    let mut channel = channel(far);
                    guest.as_endpoint(false, |plain| receive(&with(plain, box_environment), &message, &mut channel));
                    channel.queue_message(&(0_u64, CopyResult::default())).unwrap();
                    channel.close_output().unwrap();
                });
                Ok(Box::new(Client::from_channel(channel(near))))
            };
            host.as_endpoint(true, |plain| seed(&with(plain, host_environment), &options, &mut connect, &mut result))
        });
        (result, outcome.unwrap())
    }
}

fn with<'a>(endpoint: &Endpoint<'a>, environment: &'a Environment) -> Endpoint<'a> {
    Endpoint { environment, explain: endpoint.explain.clone(), home: endpoint.home.clone(), ..*endpoint }
}

/// Makes the two homes. In the host's files, `@HOME` stands for its path, and a file that starts with `#!` is
/// executable.
fn homes(host: &[(&str, &str)], guest: &[(&str, &str)]) -> (TestHome, TestHome) {
    let home = TestHome::with_files(&[]);
    for (name, text) in host {
        let text = text.replace("@HOME", home.path.to_str().unwrap());
        if text.starts_with("#!") { write_script(&home, name, &text) } else { home.write(name, &text) }
    }
    (home, TestHome::with_files(guest))
}

/// A child process writes the script, since a descriptor that this process held could be inherited by another test's
/// child, and the kernel does not run a file that is open for writing.
fn write_script(home: &TestHome, name: &str, text: &str) {
    let path = home.path.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut shell = std::process::Command::new("/bin/sh");
    assert!(shell.args(["-c", r#"printf %s "$1" > "$0""#]).arg(&*path).arg(text).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Reads a file of the box, with `@BOX` in place of the box's home.
fn arrived(guest: &TestHome, name: &str) -> String {
    guest.read(name).unwrap_or_else(|| panic!("{name} did not arrive")).replace(guest.path.to_str().unwrap(), "@BOX")
}

fn arrived_json(guest: &TestHome, name: &str) -> serde_json::Value {
    serde_json::from_str(&arrived(guest, name)).unwrap()
}

/// Whether any file below `dir` holds the text.
fn holds(dir: &Path, text: &str) -> bool {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.symlink_metadata().unwrap() {
        found if found.is_dir() => holds(&path, text),
        found => found.is_file() && String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
    })
}

#[track_caller]
fn assert_says(result: &CopyResult, parts: &[&str]) {
    let said = crate::testing::messages(result);
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
}
