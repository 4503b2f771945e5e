//! The boxhome binary to upload to a box that has none: this one, or a sibling built for the box's architecture.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use boxhome_fs::{Error, ErrorCode, escape, text};
use boxhome_protocol::frame;
use ring::digest::{SHA256, digest};

use crate::shell::{self, ScriptLine};

const SCRIPT: &str = include_str!("scripts/helper.sh");
const MAX_BYTES: u64 = 512 << 20;
/// The supported architectures, as `uname -m` prints them, each with its `e_machine` number in an ELF header.
const MACHINES: [(&str, u16); 2] = [("x86_64", 62), ("aarch64", 183)];

/// The builds that can be uploaded. They are read while the first box is connecting, and only once for all boxes.
pub struct HelperBinary {
    path: PathBuf,
    has_siblings: bool,
    builds: OnceLock<io::Result<Vec<HelperBuild>>>,
}

pub(crate) struct HelperBuild {
    bytes: Vec<u8>,
    hash: String,
    /// The architecture. Empty if the file is not ELF, in which case any box may try to run it.
    machine: &'static str,
}

impl HelperBuild {
    fn read(path: &Path, is_trusted: impl Fn(&Metadata) -> bool) -> io::Result<Self> {
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let size = Some(file.metadata()?)
            .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES && is_trusted(metadata));
        let mut bytes = Vec::with_capacity(size.ok_or(io::Error::other("it is no program"))?.len() as usize);
        file.read_to_end(&mut bytes)?;
        let number = || Some(u16::from_le_bytes(*bytes.strip_prefix(b"\x7fELF")?.get(14..)?.first_chunk()?));
        let name = |number| MACHINES.iter().find(|known| known.1 == number).map_or("another machine", |known| known.0);
        let hash = digest(&SHA256, &bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { hash, machine: number().map_or("", name), bytes })
    }

    fn variables(&self) -> String {
        format!("hash={} size={} machine='{}'", self.hash, self.bytes.len(), self.machine)
    }
}

fn sibling_name(machine: &str) -> String {
    format!("boxhome-linux-{machine}")
}

impl HelperBinary {
    /// This machine's boxhome, and the builds beside it.
    pub fn installed_at(path: PathBuf) -> Self {
        Self { path, has_siblings: true, builds: OnceLock::new() }
    }

    /// The binary that `--helper` names. It must be readable even if no box turns out to need it.
    pub fn from_flag(path: &Path) -> Result<Self, Error> {
        let binary = Self { has_siblings: false, ..Self::installed_at(path.into()) };
        if let Err(error) = binary.load() {
            let (path, why) = (escape(path), text::error_reason(error));
            let message = format!("cannot read --helper {path}: {why}; name a static boxhome for Linux");
            return Err(ErrorCode::Usage.error(message));
        }
        Ok(binary)
    }

    fn dir(&self) -> Option<PathBuf> {
        Some(fs::canonicalize(&self.path).ok()?.parent()?.into()).filter(|_| self.has_siblings)
    }

    /// Reads the builds, of which there is at least one on success. A sibling for this architecture is preferred to
    /// this binary, which may be dynamically linked. A sibling that another user put there, as in /tmp, is ignored,
    /// because it would run as root in the box.
    pub(crate) fn load(&self) -> Result<&[HelperBuild], &io::Error> {
        let read = || {
            let dir = self.dir();
            let owner = self.path.metadata()?.uid();
            let is_trusted = |metadata: &Metadata| {
                [0, owner, rustix::process::geteuid().as_raw()].contains(&metadata.uid())
                    && metadata.mode() & 0o002 == 0
            };
            let sibling = |(machine, _)| HelperBuild::read(&dir.as_ref()?.join(sibling_name(machine)), is_trusted).ok();
            let mut builds: Vec<_> = MACHINES.into_iter().filter_map(sibling).collect();
            if self.has_siblings && !cfg!(target_os = "linux") {
                return if builds.is_empty() { Err(io::Error::other("it is not for Linux")) } else { Ok(builds) };
            }
            if !builds.iter().any(|build| build.machine == std::env::consts::ARCH) {
                builds.insert(0, HelperBuild::read(&self.path, |_| true)?);
            }
            Ok(builds)
        };
        self.builds.get_or_init(read).as_deref()
    }

    /// The build for `machine`, which the bootstrap script has reported.
    pub(crate) fn bytes(&self, machine: &str) -> &[u8] {
        let build = self.load().unwrap_or_default().iter().find(|build| build.machine == machine);
        build.map_or(&[], |build| &build.bytes)
    }

    /// The bootstrap script. `steps` defines the shell functions that depend on the transport.
    pub(crate) fn script(&self, steps: &str) -> String {
        let builds = self.load().unwrap_or_default();
        let first = builds.first().map_or_else(|| "hash= size=0 machine=".into(), HelperBuild::variables);
        let choose = |other: &HelperBuild| {
            format!("if [ \"$(uname -m)\" = '{}' ]; then {}; fi\n", other.machine, other.variables())
        };
        let others: String = builds.iter().skip(1).map(choose).collect();
        format!("protocol={} {first}\n{others}{}{}", frame::VERSION, shell::minify(steps), shell::minify(SCRIPT))
    }

    /// Explains why the bootstrap script failed, from its last line and its standard error.
    pub(crate) fn failure_reason(&self, line: &ScriptLine, stderr: &str) -> String {
        let rest = text::truncated(line.rest());
        let details = if stderr.is_empty() { String::new() } else { format!(" ({stderr})") };
        let advice = |machine: &str| {
            if MACHINES.iter().all(|known| known.0 != machine) {
                return format!("boxhome is built only for {}", MACHINES.map(|known| known.0).join(" and "));
            }
            let sibling = self.dir().map(|dir| escape(dir.join(sibling_name(machine))));
            let or_else = sibling.map(|path| format!(", or put one of your own at {path}")).unwrap_or_default();
            format!("give --helper a static build of this version for Linux on {machine}{or_else}")
        };
        let why = match (line.tag.as_str(), self.load()) {
            ("nothing-to-send", Err(error)) => {
                let path = escape(fs::canonicalize(&self.path).as_ref().unwrap_or(&self.path));
                format!("{path} cannot be sent: {}; {}", text::error_reason(error), advice(&rest))
            }
            ("other-machine", builds) => {
                let machines: Vec<_> = builds.unwrap_or_default().iter().map(|build| build.machine).collect();
                let (machines, advice) = (machines.join(" or "), advice(&rest));
                format!("it is of another architecture, {rest}, and the one to send is for {machines}; {advice}")
            }
            ("no-place", _) => "it has no directory where one could be stored safely and run".into(),
            ("no-sha256sum", _) => "it has no sha256sum, with which root would check one that is sent".into(),
            ("not-stored", _) => format!("the one that was sent could not be stored whole in {rest}{details}"),
            _ => format!("the one that was sent does not run there{details}; {}", advice(&rest)),
        };
        format!("the box has no boxhome of this protocol, and {why}")
    }
}
