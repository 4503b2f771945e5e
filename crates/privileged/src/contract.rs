//! The resolved contract: one user, and the absolute paths that this user needs.

use boxhome_fs::{AbsPath, Account, Code, Fault, GitSettings};
use serde::{Deserialize, Serialize};

/// What must hold in a box for one user, with all profiles and variables expanded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contract {
    pub user: Account,
    /// Whether the whole contract applies. It is false where operands narrow the command to themselves.
    pub is_whole: bool,
    pub profiles: Vec<String>,
    pub needs: Vec<Need>,
    pub protected: Vec<Protected>,
    /// The profiles whose daemons the user may opt in to.
    pub daemons: Vec<String>,
    /// The directories on `PATH`.
    pub search_path: Vec<AbsPath>,
    /// The temporary directory.
    pub temporary: AbsPath,
    /// The tool, if any, whose own sandbox needs user namespaces.
    pub sandboxed_tool: Option<String>,
    pub git: GitSettings,
    pub ignores: Vec<IgnoreRule>,
    pub excludes: Vec<String>,
}

impl Contract {
    /// Returns a contract that requires nothing, for a command that reads no contract file.
    pub fn empty(user: Account, search_path: Vec<AbsPath>, temporary: AbsPath) -> Self {
        Self {
            user,
            is_whole: false,
            profiles: Vec::new(),
            needs: Vec::new(),
            protected: Vec::new(),
            daemons: Vec::new(),
            search_path,
            temporary,
            sandboxed_tool: None,
            git: GitSettings::default(),
            ignores: Vec::new(),
            excludes: Vec::new(),
        }
    }
}

/// One thing that the user must be able to do with one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    pub path: AbsPath,
    pub role: Role,
    pub origin: Origin,
    /// The environment variable that moved the path to where it is.
    pub variable: Option<String>,
}

impl Need {
    pub fn new(path: AbsPath, role: Role, origin: Origin) -> Self {
        Self { path, role, origin, variable: None }
    }

    /// Returns the tool's own setting that moved the path, if one did. The user may have written it.
    pub fn setting(&self) -> Option<&String> {
        self.tool()?.setting.as_ref()
    }

    /// Returns the tool whose profile has this need, if a profile does.
    pub fn tool(&self) -> Option<&ProfileTool> {
        match &self.origin {
            Origin::Profile(tool) => Some(tool),
            _ => None,
        }
    }
}

/// What the user must be able to do with a need's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The home, which must be writable. A problem below it is only a warning, unless another need covers the path.
    Home,
    /// A file or a tree, whichever is there, that must be writable.
    Writable,
    /// A tree that must be writable. The user's own read-only entries are fine.
    Dir,
    /// A tree that a tool keeps adding to, so that no directory in it may be read-only.
    Growing,
    /// A directory that a tool chmods, so that it must be the user's own.
    Owned,
    /// A directory that a tool runs programs from.
    Executable,
    /// A directory that a tool renames into from the temporary directory.
    RenamedInto,
    /// A directory that a tool expects to find, and does not create.
    Expected,
    /// A file that a tool writes.
    File,
    /// A directory that must be able to hold a WAL database.
    Databases,
    /// The temporary directory.
    Temporary,
    /// A directory with a fixed name in the temporary directory, which must be the user's own.
    PrivateTemporary,
    /// A file or tree that a tool only reads, if it exists.
    ReadOnly,
    /// A file that must be readable if it exists, and that its tool rewrites where it can.
    Credential,
    /// An entry that must be readable if it exists, and that its tool refuses if it has any of these mode bits.
    Private(u16),
}

impl Role {
    /// Whether the need covers everything below its path.
    pub fn is_tree(self) -> bool {
        matches!(self, Self::Home | Self::Writable | Self::Dir | Self::Growing)
    }

    /// Whether a tool creates or changes something at the path.
    pub fn is_written(self) -> bool {
        !matches!(self, Self::ReadOnly | Self::Credential | Self::Private(_) | Self::Expected | Self::RenamedInto)
    }

    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Temporary | Self::PrivateTemporary)
    }
}

/// Who asked for a need, which decides how far root trusts its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Operand,
    Contract,
    Account,
    Profile(ProfileTool),
    /// Read from a file that the user may have written, such as a worktree's `.git`.
    Project(String),
}

/// The tool that a profile describes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfileTool {
    pub profile: String,
    pub title: String,
    /// The variable that moves the tool's databases, and nothing else.
    pub database_variable: Option<String>,
    /// Whether a trusted profile of the operator's spells the path out from `/`, as a contract would.
    pub is_literal_path: bool,
    /// The key and the file of the tool's own settings, if those moved the path.
    pub setting: Option<String>,
}

/// A path, or a program on `PATH`, that the user must not be able to change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Protected {
    Path(AbsPath),
    Program(String),
}

impl Protected {
    /// Returns the paths where the entry may be: its own path, or its name in each directory of `search_path`.
    pub fn candidates(&self, search_path: &[AbsPath]) -> Vec<AbsPath> {
        match self {
            Self::Path(path) => vec![path.clone()],
            Self::Program(name) => search_path.iter().map(|dir| dir.join(name)).collect(),
        }
    }
}

/// Hides the findings with one code, everywhere or below one path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IgnoreRule {
    pub code: Code,
    pub path: Option<AbsPath>,
}

impl IgnoreRule {
    pub fn hides(&self, fault: &Fault) -> bool {
        let paths = [&fault.path, &fault.physical_path, &fault.blocker];
        self.code == fault.code && self.path.as_ref().is_none_or(|top| paths.iter().any(|path| path.starts_with(top)))
    }
}
