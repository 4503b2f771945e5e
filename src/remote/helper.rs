//! Starting a boxhome in a box: its own, one that was sent before, or one that is sent now.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ring::digest::{SHA256, digest};

use super::Route;
use super::client::Client;
use super::shell::{self, Line, Shell};
use crate::model::error::{Error, ErrorCode};
use crate::model::name::escape;
use crate::model::place::BoxName;
use crate::model::text;
use crate::wire;
use crate::wire::errand::Login;

/// The only argument of a helper.
pub const ARGUMENT: &str = "--serve";
/// The only argument of a boxhome that is to print its protocol's version.
pub const QUESTION: &str = "--protocol";
const SCRIPT: &str = include_str!("scripts/helper.sh");
const THROUGH_A_PIPE: &str = include_str!("scripts/pipe.sh");
/// Where a box without a shell may have one.
const PLACES: [&str; 3] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome", "/boxhome"];
const MOST_BYTES: u64 = 512 << 20;

/// The binary to send. It is read when the first box is on its way, and once for all boxes.
pub struct Binary {
    path: PathBuf,
    loaded: OnceLock<io::Result<Loaded>>,
}

struct Loaded {
    bytes: Vec<u8>,
    hash: String,
}

pub enum Started {
    /// It has greeted. The login is known where it runs under sudo.
    Helper(Box<Client>, Option<Login>),
    /// Why none can run.
    Nothing(String),
}

impl Binary {
    pub fn new(path: PathBuf) -> Self {
        Self { path, loaded: OnceLock::new() }
    }

    /// One that `--helper` names has to be there, also if no box will need it.
    pub fn named(path: &Path) -> Result<Self, Error> {
        let binary = Self::new(path.into());
        if let Err(error) = binary.load() {
            let (path, why) = (escape(path), text::reason(error));
            return Err(ErrorCode::Usage
                .because(format!("cannot read --helper {path}: {why}; name a static boxhome for Linux")));
        }
        Ok(binary)
    }

    fn load(&self) -> &io::Result<Loaded> {
        self.loaded.get_or_init(|| {
            let size = Some(self.path.metadata()?).filter(|found| found.is_file() && found.len() <= MOST_BYTES);
            let mut bytes = Vec::with_capacity(size.ok_or(io::Error::other("it is no program"))?.len() as usize);
            File::open(&self.path)?.read_to_end(&mut bytes)?;
            let hash = digest(&SHA256, &bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            Ok(Loaded { hash, bytes })
        })
    }

    /// As `uname -m` names it.
    fn machine(&self) -> Option<&'static str> {
        let header = self.load().as_ref().ok()?.bytes.strip_prefix(b"\x7fELF")?;
        match u16::from_le_bytes(*header.get(14..)?.first_chunk()?) {
            libc::EM_X86_64 => Some("x86_64"),
            libc::EM_AARCH64 => Some("aarch64"),
            _ => Some("another machine"),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.load().as_ref().map_or(&[], |loaded| &loaded.bytes)
    }

    /// `steps` defines those that depend on the transport.
    pub(super) fn script(&self, steps: &str) -> String {
        let (hash, size) = self.load().as_ref().map_or(("", 0), |loaded| (&loaded.hash, loaded.bytes.len()));
        let (version, machine) = (wire::VERSION, self.machine().unwrap_or_default());
        let (steps, script) = (shell::bare(steps), shell::bare(SCRIPT));
        format!("protocol={version} hash={hash} size={size} machine='{machine}'\n{steps}{script}")
    }

    /// `user` is as for [`Shell::open`].
    pub fn start(&self, route: &Route, user: Option<&str>) -> Result<Started, Error> {
        let Some((mut shell, first)) = Shell::open(route, user, || self.script(THROUGH_A_PIPE).into())? else {
            return without_a_shell(route, user);
        };
        let last = match (first.0.as_str(), self.load()) {
            ("send", Ok(loaded)) => {
                // A box that has run out of room says so.
                let _ = shell.client.channel.write_all(&loaded.bytes);
                shell.hear().map_err(|error| shell.client.channel.lost(&error))?
            }
            _ => first,
        };
        if last.0 != "helper" {
            return Ok(Started::Nothing(self.excuse(&last, &shell.client.channel.complaint())));
        }
        shell.client.channel.expect_greeting().map_err(|error| shell.client.channel.lost(&error))?;
        Ok(Started::Helper(Box::new(shell.client), shell.login))
    }

    pub(super) fn excuse(&self, line: &Line, complaint: &str) -> String {
        let (rest, ours) = (text::shortened(line.rest()), self.machine().unwrap_or_default());
        let said = if complaint.is_empty() { String::new() } else { format!(" ({complaint})") };
        let why = match (line.0.as_str(), self.load()) {
            (_, Err(error)) => format!("there is none to send from {}: {}", escape(&self.path), text::reason(error)),
            ("other-machine", _) => format!(
                "it is of another architecture, {rest}, and the one to send is for {ours}; give --helper a static build for {rest}"
            ),
            ("no-place", _) => "it has no folder where one could be stored safely and run".into(),
            ("no-sha256sum", _) => "it has no sha256sum, with which root would check one that is sent".into(),
            ("not-stored", _) => format!("the one that was sent could not be stored whole in {rest}{said}"),
            _ => {
                format!("the one that was sent does not run there{said}; give --helper a static build of this version")
            }
        };
        format!("the box has no boxhome of this protocol, and {why}")
    }
}

fn without_a_shell(route: &Route, user: Option<&str>) -> Result<Started, Error> {
    for place in PLACES {
        let mut client = route.start(user.or((!route.no_root).then_some("0")), &[place, ARGUMENT])?;
        match client.channel.expect_greeting() {
            Ok(()) => return Ok(Started::Helper(Box::new(client), None)),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(client.channel.lost(&error)),
            Err(_) => {}
        }
    }
    Ok(Started::Nothing(
        "the box has no boxhome of this protocol in /usr/local/bin, and no /bin/sh to receive one".into(),
    ))
}

/// For a request that only a helper can carry out.
pub fn missing(route: &Route, why: &str) -> Error {
    missing_in(&route.name, why)
}

pub(super) fn missing_in(name: &BoxName, why: &str) -> Error {
    ErrorCode::NoHelper.because(format!(
        "cannot run boxhome in {name}: {why}. To add it to the image: `COPY --chmod=755 boxhome /usr/local/bin/boxhome`"
    ))
}
