//! Starts a helper in a box: the box's own boxhome, one that was uploaded before, or one that is uploaded now.

use std::io::{ErrorKind, Write};

use boxhome_fs::Error;
use boxhome_protocol::{Client, ProcessRole};

pub use crate::binary::HelperBinary;
use crate::engine;
use crate::login::Login;
use crate::route::{Route, no_helper_error};
use crate::shell::Shell;

const PIPE_STEPS: &str = include_str!("scripts/pipe.sh");
/// Where boxhome may be installed in a box that has no shell.
const INSTALL_PATHS: [&str; 3] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome", "/boxhome"];

pub enum HelperStart {
    /// The helper has sent its greeting. The login is set if the helper runs under sudo.
    Running(Box<Client>, Option<Login>),
    /// No helper can run, for this reason.
    Unavailable(String),
}

impl HelperBinary {
    /// Starts a helper through the box's shell. `user` is as for `Shell::open`.
    pub fn start(&self, route: &Route, user: Option<&str>) -> Result<HelperStart, Error> {
        let Some((mut shell, mut line)) = Shell::open(route, user, || self.script(PIPE_STEPS).into())? else {
            return start_without_shell(route, user);
        };
        if line.tag == "send" {
            let bytes = self.bytes(&line.rest()).map_err(|why| missing(route, &why))?;
            // If the write fails because the box is full, the script's next line reports it.
            let _ = shell.client.channel.write_all(bytes);
            line = shell.read_line().map_err(|error| shell.client.channel.connection_error(&error))?;
        }
        if line.tag != "helper" {
            return Ok(HelperStart::Unavailable(self.failure_reason(&line, &shell.client.channel.stderr_summary())));
        }
        shell.client.channel.expect_greeting().map_err(|error| shell.client.channel.connection_error(&error))?;
        Ok(HelperStart::Running(Box::new(shell.client), shell.login))
    }
}

/// Runs an installed boxhome directly. No script can inspect the program first, so it runs as root only if the
/// container engine shows that root alone controls it.
fn start_without_shell(route: &Route, user: Option<&str>) -> Result<HelperStart, Error> {
    let may_ask_for_root = route.can_choose_user() && (!route.no_root || user.is_none_or(engine::names_root));
    for path in INSTALL_PATHS {
        let user = match may_ask_for_root.then(|| engine::is_root_controlled(route, path)).transpose()? {
            None => user,
            Some(None) => continue,
            Some(Some(true)) => user.or((!route.no_root).then_some("0")),
            // A `user` at this point was requested by the untrusted program itself, so it is not granted.
            Some(Some(false)) if user.is_none() && !engine::is_root(route, &route.query_login()()?)? => None,
            Some(Some(false)) => {
                let why = format!("root does not run its {path}, which someone else can change");
                return Ok(HelperStart::Unavailable(format!("the box has no /bin/sh, and {why}")));
            }
        };
        let mut client = route.start(user, &[path, ProcessRole::Helper.argument()])?;
        match client.channel.expect_greeting() {
            Ok(()) => return Ok(HelperStart::Running(Box::new(client), None)),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Err(client.channel.connection_error(&error));
            }
            Err(_) => {}
        }
    }
    let why = "the box has no boxhome of this protocol in /usr/local/bin, and no /bin/sh to receive one";
    Ok(HelperStart::Unavailable(why.into()))
}

/// The error for a request that needs a helper, in a box where none can run.
pub fn missing(route: &Route, why: &str) -> Error {
    no_helper_error(&route.name, why)
}
