//! Starting a boxhome in a box: its own, one that was sent before, or one that is sent now.

use std::io::{self, Write};

use boxhome_fs::{Error, ErrorCode};
use boxhome_protocol::Client;

pub use crate::binary::Binary;
use crate::login::Login;
use crate::place::BoxName;
use crate::shell::Shell;
use crate::{Route, engine};

/// The only argument of a helper.
pub const ARGUMENT: &str = "--serve";
/// The only argument of a boxhome that is to print its protocol's version.
pub const QUESTION: &str = "--protocol";
const THROUGH_A_PIPE: &str = include_str!("scripts/pipe.sh");
/// Where a box without a shell may have one.
const PLACES: [&str; 3] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome", "/boxhome"];

pub enum Started {
    /// It has greeted. The login is known where it runs under sudo.
    Helper(Box<Client>, Option<Login>),
    /// Why none can run.
    Nothing(String),
}

impl Binary {
    /// `user` is as for [`Shell::open`].
    pub fn start(&self, route: &Route, user: Option<&str>) -> Result<Started, Error> {
        let Some((mut shell, mut line)) = Shell::open(route, user, || self.script(THROUGH_A_PIPE).into())? else {
            return without_a_shell(route, user);
        };
        if line.0 == "send" {
            // A box that has run out of room says so.
            let _ = shell.client.channel.write_all(self.bytes(&line.rest()));
            line = shell.hear().map_err(|error| shell.client.channel.lost(&error))?;
        }
        if line.0 != "helper" {
            return Ok(Started::Nothing(self.excuse(&line, &shell.client.channel.complaint())));
        }
        shell.client.channel.expect_greeting().map_err(|error| shell.client.channel.lost(&error))?;
        Ok(Started::Helper(Box::new(shell.client), shell.login))
    }
}

/// No script can look at the program first, so an engine is asked for root only where it shows the program to be root's.
fn without_a_shell(route: &Route, user: Option<&str>) -> Result<Started, Error> {
    let may_ask_for_root = route.can_choose_user() && (!route.no_root || user.is_none_or(engine::names_root));
    for place in PLACES {
        let user = match may_ask_for_root.then(|| engine::is_roots(route, place)).transpose()? {
            None => user,
            Some(None) => continue,
            Some(Some(true)) => user.or((!route.no_root).then_some("0")),
            // A user that is named here is the program's own wish.
            Some(Some(false)) if user.is_none() && !engine::is_root(route, &route.inquire()()?)? => None,
            Some(Some(false)) => {
                return Ok(Started::Nothing(format!(
                    "the box has no /bin/sh, and root does not run its {place}, which someone else can change"
                )));
            }
        };
        let mut client = route.start(user, &[place, ARGUMENT])?;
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
