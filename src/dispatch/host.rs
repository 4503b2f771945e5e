//! The host's end of an errand in a box.

use std::io::Write;

use boxhome_fs::ErrorCode;
use boxhome_fs::{AbsPath, Error};
use boxhome_protocol::Client;
use boxhome_remote::helper::{Binary, Started};
use boxhome_remote::{Login, Route, cloud};

use super::program;
use super::session::Session;
use crate::wire::errand::{Answer, Errand, Task};

/// What is the same for every box of a request.
pub struct Host {
    pub user: Option<String>,
    pub contract: Option<(AbsPath, Vec<u8>)>,
    binary: Binary,
}

pub enum Met {
    Helper {
        client: Box<Client>,
        answer: Box<Answer>,
        is_under_sudo: bool,
    },
    /// No boxhome can run there, and why.
    Nothing(String, Login),
}

impl Host {
    pub fn new(session: &Session<'_>) -> Result<Self, Error> {
        let options = session.options;
        Ok(Self {
            user: options.user.clone(),
            contract: options.config.as_deref().map(|path| session.export_contract(path)).transpose()?,
            binary: match &options.connection.helper {
                Some(path) => Binary::named(path)?,
                None => Binary::installed_at(program::chosen(session)),
            },
        })
    }

    /// Whom the transport is asked for at first. `None` is root if that is allowed, and else the box's own user.
    pub fn first_user(&self, route: &Route) -> Option<String> {
        self.user.clone().filter(|_| route.no_root && route.can_choose_user())
    }

    pub fn ask(&self, route: &Route, task: &Task) -> Result<Met, Error> {
        let errand = |can_choose_user| Errand {
            user: self.user.clone(),
            contract: self.contract.clone(),
            no_root: route.no_root,
            can_choose_user,
            task: task.clone(),
        };
        if let Some(access) = &route.cloud {
            let encoded =
                postcard::to_stdvec(&errand(false)).map_err(|error| ErrorCode::Io.because(error.to_string()))?;
            let (mut client, is_under_sudo) = cloud::open(route, access, &self.binary, encoded)?;
            let answer = client.channel.receive().map_err(|error| client.channel.lost(&error))?;
            return Ok(Met::Helper { client: Box::new(client), answer: Box::new(answer), is_under_sudo });
        }
        let (inquiry, mut user) = (route.inquire(), self.first_user(route));
        let mut started = self.binary.start(route, user.as_deref())?;
        let login = inquiry()?;
        loop {
            let (mut client, sudo) = match started {
                Started::Helper(client, sudo) => (client, sudo),
                Started::Nothing(why) => return Ok(Met::Nothing(why, login)),
            };
            let (is_under_sudo, can_choose_user) =
                (sudo.is_some(), route.can_choose_user() && !route.no_root && user.is_none());
            let shell = sudo.filter(|_| matches!(login, Login::Same));
            let errand = (shell.unwrap_or_else(|| login.clone()), errand(can_choose_user));
            let channel = &mut client.channel;
            channel.greet();
            let answer = channel.send(&errand, &[]).and_then(|()| channel.flush()).and_then(|()| channel.receive());
            match answer.map_err(|error| channel.lost(&error))? {
                Answer::AgainAs(spec) if can_choose_user => user = Some(spec),
                answer => return Ok(Met::Helper { client, answer: Box::new(answer), is_under_sudo }),
            }
            drop(client);
            started = self.binary.start(route, user.as_deref())?;
        }
    }
}

/// For an answer to another question than the one that was put.
pub fn out_of_turn(client: &mut Client) -> Error {
    client.channel.lost(&std::io::Error::other("it answered out of turn"))
}
