//! A temporary tree, and accounts that exist only in memory. To `agent`, the tree belongs to someone else.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use boxhome_diagnose::contract::{ContractLoader, ContractPurpose, LoadedContract, Selection};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Environment, Error, LiveView};
use tempfile::TempDir;

pub struct Fixture {
    pub top: AbsPath,
    pub accounts: Accounts,
    _dir: TempDir,
}

pub fn accounts(passwd: &str) -> Accounts {
    let passwd = format!("root:x:0:0::/root:/bin/sh\n{passwd}");
    Accounts::load(|path| path.ends_with("passwd").then(|| passwd.clone().into_bytes()))
}

impl Fixture {
    /// The home of `agent` is `home`, which anyone can write.
    pub fn new() -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let top = AbsPath::new(dir.path().canonicalize().unwrap()).unwrap();
        let accounts = accounts(&format!("agent:x:54321:54321::{top}/home:/bin/sh"));
        let fixture = Self { top, accounts, _dir: dir };
        fixture.dir("", 0o755);
        fixture.dir("home", 0o777);
        fixture
    }

    pub fn dir(&self, name: &str, mode: u32) -> AbsPath {
        let path = self.top.join(name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    pub fn file(&self, name: &str, mode: u32, content: &str) -> AbsPath {
        let path = self.top.join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    /// Loads `contract` with `agent` as the caller. A `@` in `variables` stands for the top of the tree.
    pub fn load(&self, contract: &str, variables: &str, selection: Selection) -> Result<LoadedContract, Error> {
        let config = Some(self.file("boxhome.toml", 0o644, contract).to_path_buf());
        let variables = format!("PATH=@/bin {variables}").replace('@', &self.top.to_string());
        let environment = Environment::from_entries(variables.split(' ').map(str::as_bytes)).with_cwd(self.top.clone());
        let (view, caller) = (&LiveView::new(), &self.accounts.find("agent").unwrap().ids);
        let loader = ContractLoader { view, accounts: &self.accounts, caller, purpose: ContractPurpose::Check };
        loader.load(&Selection { config, ..selection }, environment)
    }
}
