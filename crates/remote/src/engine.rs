//! The transport for `docker:NAME` and `podman:NAME`, whose clients take the same arguments.

use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use boxhome_fs::Error;
use boxhome_fs::account::{self, Accounts};
use boxhome_protocol::Client;
use serde_json::Value;
use tar_core::{EntryType, Header};

use crate::login::Login;
use crate::{ConnectFailure, LoginParser, Route, Transport};

/// These are cleared: an image may point them into the agent's directories, and root's shell would load those files.
const LOADER_VARIABLES: [&str; 6] = ["BASH_ENV", "ENV", "GCONV_PATH", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD"];

pub struct EngineTransport(pub String);

impl Transport for EngineTransport {
    fn arguments(&self, user: Option<&str>) -> Vec<String> {
        let options = user
            .map(|user| format!("--user={user}"))
            .into_iter()
            .chain(LOADER_VARIABLES.map(|name| format!("--env={name}=")));
        ["exec", "--interactive", "--workdir=/"]
            .map(String::from)
            .into_iter()
            .chain(options)
            .chain([self.0.clone()])
            .collect()
    }

    fn connect_failure(&self, _: Option<i32>, stderr: &str) -> Option<ConnectFailure> {
        let mentions = |words: &[&str]| words.iter().any(|word| stderr.to_lowercase().contains(word));
        if mentions(&["no such container"]) {
            Some(ConnectFailure::Missing)
        } else if mentions(&["is paused"]) {
            Some(ConnectFailure::Paused)
        } else {
            mentions(&["is not running", "is restarting", "state improper"]).then_some(ConnectFailure::Stopped)
        }
    }

    fn can_choose_user(&self) -> bool {
        true
    }

    fn login_query(&self) -> Option<(Vec<String>, LoginParser)> {
        Some((["container", "inspect", &self.0].map(String::from).into(), parse_inspect_output))
    }
}

fn parse_inspect_output(output: &[u8]) -> Option<Login> {
    let containers: Value = serde_json::from_slice(output).ok()?;
    let (config, host) = (containers.get(0)?.get("Config")?, &containers[0]["HostConfig"]);
    let words =
        |list: &Value| list.as_array().into_iter().flatten().filter_map(|word| Some(word.as_str()?.into())).collect();
    let user = config["User"].as_str().unwrap_or_default().into();
    Some(Login::Container { user, groups: words(&host["GroupAdd"]), environment: words(&config["Env"]) })
}

/// Whether the container's default user has uid 0, under any name. A name that cannot be looked up counts as root.
pub fn is_root(route: &Route, login: &Login) -> Result<bool, Error> {
    let Login::Container { user, .. } = login else { return Ok(true) };
    let name = user.split(':').next().unwrap_or_default();
    if names_root(user) || name.parse::<u32>().is_ok() {
        return Ok(names_root(user));
    }
    let passwd = read_file(route, "/etc/passwd")?;
    let accounts = Accounts::load(|path| passwd.clone().filter(|_| path.ends_with("passwd")));
    Ok(accounts.by_name(name).is_none_or(|user| user.uid.is_root()))
}

/// Starts `docker cp`, which prints a tar archive of a path in the container. This runs nothing in the container.
fn start_archive(route: &Route, path: &Path) -> Result<Client, Error> {
    let arguments = ["cp".into(), format!("{}:{}", route.name.name, path.display()), "-".into()];
    Client::start(&[&route.client, &arguments[..]].concat(), route.name.to_string(), route.deadline)
}

/// The content of an account file. `None` if it is missing, too large or no regular file.
fn read_file(route: &Route, path: &str) -> Result<Option<Vec<u8>>, Error> {
    let mut client = start_archive(route, Path::new(path))?;
    let mut read = || -> io::Result<Option<Vec<u8>>> {
        let mut block = [0; size_of::<Header>()];
        client.channel.read_exact(&mut block)?;
        let header = Header::from_bytes(&block);
        let size = header.entry_size().ok().filter(|&size| size <= account::MAX_ACCOUNT_FILE_BYTES);
        let Some(size) = size.filter(|_| header.entry_type() == EntryType::Regular) else { return Ok(None) };
        let mut content = vec![0; size as usize];
        client.channel.read_exact(&mut content)?;
        Ok(Some(content))
    };
    let content = read();
    client.channel.deadline = Some(Instant::now());
    match content {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(client.channel.connection_error(&error)),
        content => Ok(content.ok().flatten()),
    }
}

/// Whether `user`, in the syntax of `docker --user`, is root by name or by number.
pub fn names_root(user: &str) -> bool {
    let name = user.split(':').next().unwrap_or_default();
    matches!(name, "" | "root") || name.parse() == Ok(0)
}

/// Whether only root can change or replace `program`, through any of its ancestors. `None` if it is missing.
///
/// The engine's archive of a path begins with that path's own header. Podman reports the container's user as the owner
/// of everything, so there the program runs as that user, even if that is root.
pub fn is_root_controlled(route: &Route, program: &str) -> Result<Option<bool>, Error> {
    for (depth, path) in Path::new(program).ancestors().enumerate() {
        let mut client = start_archive(route, path)?;
        let mut block = [0; size_of::<Header>()];
        let read = client.channel.read_exact(&mut block);
        // Do not wait for the rest of the archive, which may be the whole filesystem.
        client.channel.deadline = Some(Instant::now());
        let header = Header::from_bytes(&block);
        let is_root_only = || Some(header.uid().ok()? == 0 && header.mode().ok()? & 0o022 == 0);
        match read {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(client.channel.connection_error(&error));
            }
            Err(_) if depth == 0 => return Ok(None),
            Ok(())
                if matches!(header.entry_type(), EntryType::Regular | EntryType::Directory)
                    && is_root_only() == Some(true) => {}
            _ => return Ok(Some(false)),
        }
    }
    Ok(Some(true))
}

/// The JSON environment for a cloud command, which clears the loader variables if the command runs as root.
pub fn loader_overrides(is_root: bool) -> Value {
    Value::Object(LOADER_VARIABLES.iter().filter(|_| is_root).map(|&name| (name.into(), "".into())).collect())
}
