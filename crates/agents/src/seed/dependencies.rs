//! Works out what a command needs in order to run in a box: its scripts, which can be sent, and its programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_fs::AbsPath;
use boxhome_fs::access::resolve;

use super::manifest::MAX_FILE_BYTES;
use super::path_map::HOME_SPELLINGS;
use super::places::normalized;
use super::shell::{self, ShellScript};

/// Programs whose first file argument is a script. A version number after the name is ignored.
#[rustfmt::skip]
const INTERPRETERS: [&str; 18] = [
    ".", "source", "sh", "bash", "dash", "zsh", "fish", "python", "node", "bun", "deno", "tsx", "npx", "uv", "ruby",
    "perl", "php", "pwsh",
];
const SHELLS: [&str; 6] = [".", "source", "sh", "bash", "dash", "zsh"];
/// Programs whose file arguments need not exist.
const WRITERS: [&str; 5] = ["tee", "touch", "mkdir", "rm", "ls"];
/// Where a package manager installs programs. Such a program does not work as a single file, so it is never sent.
const SYSTEM_DIRS: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/nix", "/snap", "/opt/homebrew", "/home/linuxbrew", "/System", "/Applications"];
const PACKAGE_DIRS: [&str; 4] = ["node_modules", "site-packages", "shims", "venvs"];
/// The variables by which a plugin's settings name its own directory.
const PLUGIN_VARIABLES: [&str; 4] =
    ["${CLAUDE_PLUGIN_ROOT}", "$CLAUDE_PLUGIN_ROOT", "${PLUGIN_ROOT}", "${extensionPath}"];
/// The number of scripts that one command can bring.
const MAX_SCRIPTS: usize = 100;
/// The length of an ELF header up to the end of its machine field.
pub const BINARY_HEADER_BYTES: usize = 20;

/// Something that a setting cannot work without. Each path is the host's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// A file or directory that is sent.
    Sent(AbsPath, SentAs),
    /// A program that is looked up on `PATH`.
    Program(String),
    ProgramAt(AbsPath),
    /// A compiled program, with its header. It is sent only if it lies in a directory that is sent anyway.
    Binary(AbsPath, Vec<u8>),
    Path(AbsPath),
    Directory(AbsPath),
    Port(u16),
    /// Something that no box can have, with the reason.
    Impossible(String),
}

/// How a file that is sent is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SentAs {
    Data,
    Script,
    /// Markdown that may import other files.
    Instructions,
    /// Settings in the format of the file that names it.
    Settings,
}

pub fn is_system_path(path: &Path) -> bool {
    SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir))
}

/// Whether a program belongs to a Python virtual environment, so that no other of its name can stand in for it.
pub fn is_in_virtual_environment(program: &Path) -> bool {
    program.ancestors().nth(2).is_some_and(|top| top.join("pyvenv.cfg").exists())
}

/// Collects the dependencies of one setting.
pub struct DependencySearch<'a> {
    endpoint: &'a Endpoint<'a>,
    /// The directory of the plugin whose setting it is.
    plugin: Option<AbsPath>,
    /// Whether scripts are sent. If not, the box must have them.
    sends_scripts: bool,
    pub found: Vec<Dependency>,
}

impl<'a> DependencySearch<'a> {
    pub fn new(endpoint: &'a Endpoint<'a>, plugin: Option<AbsPath>, sends_scripts: bool) -> Self {
        Self { endpoint, plugin, sends_scripts, found: Vec::new() }
    }

    /// Returns the path that a word names wherever the agent runs: an absolute one, or one in the home or the plugin.
    pub fn path(&self, word: &str) -> Option<AbsPath> {
        let (head, rest) = word.split_once('/').unwrap_or((word, ""));
        let base = match head {
            _ if word.is_empty() || rest.contains('$') => return None,
            "" => AbsPath::root(),
            _ if HOME_SPELLINGS.contains(&head) => self.endpoint.tool_home()?,
            _ if PLUGIN_VARIABLES.contains(&head) => self.plugin.clone()?,
            _ => return None,
        };
        Some(normalized(&base, rest.trim_start_matches('/')))
    }

    /// Records a dependency, and returns whether it is new.
    fn add(&mut self, dependency: Dependency) -> bool {
        let is_new = !self.found.contains(&dependency);
        self.found.extend(is_new.then_some(dependency));
        is_new
    }

    pub fn add_line(&mut self, line: &str) {
        match self.path(line.trim()).filter(|path| path.is_file()) {
            // A tool that starts a program without a shell takes its path with spaces and all.
            Some(_) => self.add_command(&[line.trim().into()]),
            None => self.add_shell(&shell::parse(line), None),
        }
    }

    pub fn add_command(&mut self, words: &[String]) {
        self.add_words(words, None, true);
    }

    /// Adds the commands of a shell line, or of the script in the directory `script_dir`.
    fn add_shell(&mut self, script: &ShellScript, script_dir: Option<&AbsPath>) {
        for words in &script.commands {
            self.add_words(words, script_dir, !script.has_branches);
        }
    }

    /// Adds one command. If it is not certain to run, it counts only as far as it would work on the host.
    fn add_words(&mut self, words: &[String], script_dir: Option<&AbsPath>, is_certain: bool) {
        let Some((program, arguments)) = words.split_first() else { return };
        let name = program.rsplit('/').next().unwrap_or(program);
        let family = if name == "." { name } else { name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') };
        let is_name = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
        match self.path(program) {
            Some(path) if is_certain || path.exists() => self.add_file(path, script_dir, None),
            None if is_name(program) && !matches!(name, "." | "source") => {
                if is_certain || self.endpoint.find_program(program, None).is_some() {
                    self.add(Dependency::Program(program.clone()));
                }
            }
            _ => {}
        }
        if let [flag, line, ..] = arguments
            && SHELLS.contains(&family)
            && ["-c", "-lc", "-ec"].contains(&&flag[..])
        {
            return self.add_shell(&shell::parse(line), script_dir);
        }
        let mut interpreter = Some(family).filter(|family| INTERPRETERS.contains(family));
        for argument in arguments.iter().filter(|_| !WRITERS.contains(&name)) {
            let value =
                argument.split_once('=').filter(|_| argument.starts_with('-')).map_or(&argument[..], |pair| pair.1);
            let Some(path) = self.path(value) else { continue };
            if interpreter.is_some() && (path.is_file() || (is_certain && path.extension().is_some())) {
                self.add_file(path, script_dir, interpreter.take());
            } else if is_certain && path.exists() && !path.starts_with("/dev") && !value.ends_with(".log") {
                self.add(Dependency::Path(path));
            }
        }
    }

    /// Adds a file that is executed, or that `interpreter` reads.
    fn add_file(&mut self, path: AbsPath, script_dir: Option<&AbsPath>, interpreter: Option<&str>) {
        let physical = path.canonicalize().unwrap_or_else(|_| path.to_path_buf());
        let is_installed = is_system_path(&physical)
            || is_in_virtual_environment(&path)
            || physical.iter().any(|name| PACKAGE_DIRS.iter().any(|dir| name == *dir));
        // A shell's own start-up files would replace those of the box.
        let is_start_up_file = path.parent() == self.endpoint.tool_home() && self.is_hidden(&path);
        let may_send = self.sends_scripts && !is_installed && !is_start_up_file;
        let is_nearby = script_dir.is_none_or(|dir| path.starts_with(dir));
        match (may_send && is_nearby).then(|| resolve::read_file(self.endpoint.view, &path, MAX_FILE_BYTES)).flatten() {
            Some(bytes) if bytes.contains(&0) => {
                self.add(Dependency::Binary(path, bytes.into_iter().take(BINARY_HEADER_BYTES).collect()));
            }
            Some(bytes) => self.add_script(path, &String::from_utf8_lossy(&bytes), interpreter),
            None if interpreter.is_some() => drop(self.add(Dependency::Path(path))),
            None => drop(self.add(Dependency::ProgramAt(path))),
        }
    }

    fn is_hidden(&self, path: &AbsPath) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    }

    fn add_script(&mut self, path: AbsPath, text: &str, interpreter: Option<&str>) {
        let scripts = self.found.iter().filter(|found| matches!(found, Dependency::Sent(..))).count();
        if scripts >= MAX_SCRIPTS {
            self.add(Dependency::Impossible(format!("it runs more than {MAX_SCRIPTS} scripts")));
            return;
        }
        if !self.add(Dependency::Sent(path.clone(), SentAs::Script)) {
            return;
        }
        let first_line =
            text.split('\n').next().and_then(|line| line.strip_prefix("#!")).filter(|_| interpreter.is_none());
        let words: Vec<_> = first_line.unwrap_or_default().split_whitespace().collect();
        let named = match words.split_first() {
            Some((env, rest)) if env.ends_with("/env") => rest.iter().find(|word| !word.starts_with('-')),
            _ => words.first(),
        };
        if let Some(&named) = named {
            self.add(AbsPath::new(named).map_or_else(|| Dependency::Program(named.into()), Dependency::ProgramAt));
        }
        if first_line.is_some_and(|line| line.ends_with('\r')) {
            self.add(Dependency::Impossible(format!("the first line of {path} ends in a carriage return")));
        }
        if interpreter.is_none() && path.metadata().is_ok_and(|found| found.permissions().mode() & 0o111 == 0) {
            self.add(Dependency::Impossible(format!("{path} is not executable")));
        }
        let language = interpreter.or(named.and_then(|named| named.rsplit('/').next())).unwrap_or("sh");
        let dir = path.parent().unwrap_or_else(AbsPath::root);
        if SHELLS.contains(&language) {
            self.add_shell(&shell::parse(text), Some(&dir));
        }
        if Some(&dir) != self.endpoint.tool_home().as_ref() {
            self.add_siblings(&dir, text, language);
        }
    }

    /// Adds the entries of a script's own directory that the script loads.
    fn add_siblings(&mut self, dir: &AbsPath, text: &str, language: &str) {
        let mut names: Vec<_> =
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        for name in names.iter().filter_map(|name| name.to_str()).filter(|name| is_loaded(text, name)) {
            let path = dir.join(name);
            if path.is_dir() {
                self.add(Dependency::Sent(path, SentAs::Data));
            } else if name.ends_with(".sh") || !name.contains('.') {
                self.add_file(path, Some(dir), Some(if name.ends_with(".sh") { "sh" } else { language }));
            } else {
                self.add_file(path, Some(dir), Some(""));
            }
        }
    }

    /// Adds a directory of scripts, such as git's hooks, and what each of them needs.
    pub fn add_scripts_in(&mut self, dir: AbsPath) {
        self.add(Dependency::Sent(dir.clone(), SentAs::Data));
        let names = fs::read_dir(&dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut scripts: Vec<_> = names.map(|name| dir.join(name)).filter(|path| path.extension().is_none()).collect();
        scripts.sort();
        for script in scripts.into_iter().filter(|path| boxhome_fs::lookup::is_executable(path)) {
            self.add_file(script, None, None);
        }
    }
}

/// Whether a script loads the entry `name` of its own directory. A mere mention is not enough, because a guard mentions
/// the very files that it protects.
fn is_loaded(script: &str, name: &str) -> bool {
    let module = [".py", ".js", ".mjs", ".cjs", ".ts", ".rb"].iter().find_map(|ending| name.strip_suffix(ending));
    let loads = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        let imports = ["import ", "from ", "source ", ". "].iter().any(|start| line.starts_with(start));
        let is_import = imports || line.contains("require(") || line.starts_with("require_relative");
        let names_own_dir = ["dirname", "__file__", "BASH_SOURCE", "${0%"].iter().any(|sign| line.contains(sign))
            || ["DIR/", "DIR}/", "DIR\"/", "dir/", "dir}/", "HERE/"]
                .iter()
                .any(|sign| line.contains(&format!("{sign}{name}")) && !line.contains("PROJECT_DIR"));
        let is_module = |word: &str| word.trim_start_matches('.').split('.').next() == module.or(Some(name));
        words.any(|word| (word == name && (is_import || names_own_dir)) || (is_import && is_module(word)))
    };
    script.lines().map(str::trim).any(|line| !line.starts_with('#') && loads(line))
}
