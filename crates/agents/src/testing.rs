//! A host or a box in a temporary directory, for tests that run both ends of an exchange in one process.

use std::fs;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boxhome_copy::{CopyProgress, CopyResult, Endpoint};
use boxhome_fs::{AbsPath, Account, Credentials, Environment, Gid, LiveView, Uid};
use boxhome_privileged::contract::Contract;
use boxhome_protocol::Channel;
use tempfile::TempDir;

pub struct TestHome {
    pub path: AbsPath,
    _dir: TempDir,
}

impl TestHome {
    /// Creates a home that holds these files, each given as its path and its text.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = Self { path: AbsPath::new(dir.path().canonicalize().unwrap()).unwrap(), _dir: dir };
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path.join(name)).ok()
    }

    /// Runs `action` as the owner of this home, with an empty environment.
    pub fn as_endpoint<T>(&self, is_host: bool, action: impl FnOnce(&Endpoint<'_>) -> T) -> T {
        let (uid, gid) = (Uid(rustix::process::geteuid().as_raw()), Gid(rustix::process::getegid().as_raw()));
        let ids = Credentials { uid, gid, groups: vec![gid], overrides_modes: false, overrides_owners: false };
        let user = Account { name: None, home: Some(self.path.clone()), ids };
        action(&Endpoint {
            view: &LiveView::new(),
            contract: &Contract::empty(user, Vec::new(), self.path.clone()),
            explain: Arc::new(|faults| faults),
            environment: &Environment::default(),
            progress: &CopyProgress::default(),
            home: Some(self.path.clone()),
            is_host,
            dry_run: false,
        })
    }
}

/// Returns a channel over one end of a socket pair.
pub fn channel(socket: UnixStream) -> Channel {
    let mut channel = Channel::new("the peer".into(), socket.try_clone().unwrap().into(), socket.into(), None).unwrap();
    channel.deadline = Some(Instant::now() + Duration::from_secs(30));
    channel
}

/// Returns the error and the findings of a result as one text.
pub fn messages(result: &CopyResult) -> String {
    let findings = result.faults.iter().map(|fault| format!("{}: {}\n", fault.what, fault.why));
    findings.chain(result.error.iter().map(|error| error.message.clone())).collect()
}
