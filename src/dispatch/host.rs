//! The host's end of an errand in a box.

use std::io::Write;

use boxhome_fs::ErrorCode;
use boxhome_fs::{AbsPath, Error};
use boxhome_protocol::Client;
use boxhome_remote::helper::{HelperBinary, HelperStart};
use boxhome_remote::{Login, Route, cloud};

use super::program;
use super::session::Session;
use crate::wire::errand::{BoxReply, BoxRequest, BoxTask};

/// What is the same for every box of a request.
pub struct BoxConnector {
    pub user: Option<String>,
    pub contract: Option<(AbsPath, Vec<u8>)>,
    binary: HelperBinary,
}

pub enum BoxContact {
    Helper {
        client: Box<Client>,
        answer: Box<BoxReply>,
        is_under_sudo: bool,
    },
    /// No boxhome can run there, and why.
    NoHelper(String, Login),
}

impl BoxConnector {
    pub fn new(session: &Session<'_>) -> Result<Self, Error> {
        let options = session.options;
        Ok(Self {
            user: options.user.clone(),
            contract: options.config.as_deref().map(|path| session.export_contract(path)).transpose()?,
            binary: match &options.connection.helper {
                Some(path) => HelperBinary::from_flag(path)?,
                None => HelperBinary::installed_at(program::chosen(session)),
            },
        })
    }

    /// Whom the transport is asked for at first. `None` is root if that is allowed, and else the box's own user.
    pub fn first_user(&self, route: &Route) -> Option<String> {
        self.user.clone().filter(|_| route.no_root && route.can_choose_user())
    }

    pub fn connect(&self, route: &Route, task: &BoxTask) -> Result<BoxContact, Error> {
        let request = |can_choose_user| BoxRequest {
            user: self.user.clone(),
            contract: self.contract.clone(),
            no_root: route.no_root,
            can_choose_user,
            task: task.clone(),
        };
        if let Some(access) = &route.cloud {
            let encoded =
                postcard::to_stdvec(&request(false)).map_err(|error| ErrorCode::Io.error(error.to_string()))?;
            let (mut client, is_under_sudo) = cloud::open(route, access, &self.binary, encoded)?;
            let answer = client.channel.receive().map_err(|error| client.channel.connection_error(&error))?;
            return Ok(BoxContact::Helper { client: Box::new(client), answer: Box::new(answer), is_under_sudo });
        }
        let (login_query, mut user) = (route.query_login(), self.first_user(route));
        let mut started = self.binary.start(route, user.as_deref())?;
        let login = login_query()?;
        loop {
            let (mut client, sudo) = match started {
                HelperStart::Running(client, sudo) => (client, sudo),
                HelperStart::Unavailable(why) => return Ok(BoxContact::NoHelper(why, login)),
            };
            let (is_under_sudo, can_choose_user) =
                (sudo.is_some(), route.can_choose_user() && !route.no_root && user.is_none());
            let shell = sudo.filter(|_| matches!(login, Login::Same));
            let request = (shell.unwrap_or_else(|| login.clone()), request(can_choose_user));
            let channel = &mut client.channel;
            channel.queue_greeting();
            let answer =
                channel.queue_frame(&request, &[]).and_then(|()| channel.flush()).and_then(|()| channel.receive());
            match answer.map_err(|error| channel.connection_error(&error))? {
                BoxReply::RestartAs(spec) if can_choose_user => user = Some(spec),
                answer => return Ok(BoxContact::Helper { client, answer: Box::new(answer), is_under_sudo }),
            }
            drop(client);
            started = self.binary.start(route, user.as_deref())?;
        }
    }
}

/// For an answer to another question than the one that was put.
pub fn unexpected_reply(client: &mut Client) -> Error {
    client.channel.connection_error(&std::io::Error::other("it answered out of turn"))
}
