//! Copies to and from a box through its helper.

use std::path::{Path, PathBuf};

use boxhome_copy::channel_stream::FarSink;
use boxhome_copy::source::Source;
use boxhome_copy::{Receipt, Shape, Sink, channel_stream as stream};
use boxhome_fs::{AbsPath, Advice, Error, ErrorCode, Fault};
use boxhome_protocol::Client;
use boxhome_remote::Route;
use boxhome_remote::place::BoxName;

use super::{Copy, Opened};
use crate::dispatch::host::{self, Met};
use crate::wire::errand::{Answer, Task, Verdict};

impl Copy<'_> {
    fn ask(&self, route: &Route, task: &Task) -> Result<Met, Error> {
        self.host.as_ref().ok_or_else(|| ErrorCode::Usage.because("no box was named"))?.ask(route, task)
    }

    /// Keeps the user and the faults that the helper reported, and returns its error if it has one.
    fn take_in(&mut self, verdict: Verdict) -> Result<(), Error> {
        let Verdict { chosen, faults, error, .. } = verdict.defused();
        self.chosen = chosen;
        self.notes.extend(faults.into_iter().map(without_cure));
        error.map_or(Ok(()), Err)
    }

    pub(super) fn upload(&mut self, name: &BoxName, path: &Path, opened: Opened) -> Result<Receipt, Receipt> {
        let (route, rules) = (self.route(name)?, self.order.rules.clone());
        let task = Task::Receive {
            destination: path.into(),
            is_several: self.order.is_several(),
            tops: opened.tops.clone(),
            rules,
        };
        let (mut client, answer, is_under_sudo) = match self.ask(&route, &task)? {
            Met::Helper { client, answer, is_under_sudo } => (client, answer, is_under_sudo),
            Met::Nothing(why, login) => return Ok(self.upload_through_tar(&route, &why, login, path, opened)?),
        };
        self.receiving = Some((route, is_under_sudo));
        match *answer {
            Answer::Receiving(verdict, base) => {
                self.take_in(verdict)?;
                let base = base.map_err(Receipt::defused)?;
                Ok(self.pour(opened.source, &mut FarSink::new(&mut client.channel), &base))
            }
            Answer::Done(verdict) => {
                Err(self.take_in(verdict).err().unwrap_or_else(|| host::out_of_turn(&mut client)).into())
            }
            _ => Err(host::out_of_turn(&mut client).into()),
        }
    }

    pub(super) fn download(
        &mut self,
        name: &BoxName,
        paths: &[PathBuf],
    ) -> Result<(Vec<Shape>, Box<dyn Source>), Error> {
        let (route, sources) = (self.route(name)?, paths.iter().map(Into::into).collect());
        let task = Task::Send { sources, follow_link: self.order.follow_link, rules: self.order.rules.clone() };
        let (mut client, answer) = match self.ask(&route, &task)? {
            Met::Helper { client, answer, .. } => (client, answer),
            Met::Nothing(why, login) => return self.download_through_tar(&route, &why, login, paths),
        };
        // A source without a name of its own, such as `dir/.`, can only be the contents of a directory.
        let could_be = |(path, shape): (&PathBuf, &Shape)| {
            let has_name = !boxhome_remote::place::Place { inside: Some(name.clone()), path: path.clone() }
                .copied_name()
                .is_empty();
            *shape == Shape::Folder || (has_name && matches!(shape, Shape::File | Shape::Link))
        };
        match *answer {
            Answer::Sending(verdict, shapes)
                if shapes.len() == paths.len() && paths.iter().zip(&shapes).all(could_be) =>
            {
                self.take_in(verdict)?;
                Ok((shapes, Box::new(FarSource(client))))
            }
            Answer::Done(verdict) => Err(self.take_in(verdict).err().unwrap_or_else(|| host::out_of_turn(&mut client))),
            _ => Err(host::out_of_turn(&mut client)),
        }
    }
}

/// Drops the remedy of a fault from a sending box, because remedy commands are built for the receiving side.
fn without_cure(fault: Fault) -> Fault {
    Fault { advice: Advice { cure: None, ..fault.advice }, ..fault }
}

struct FarSource(Box<Client>);

impl Source for FarSource {
    fn pour(mut self: Box<Self>, sink: &mut dyn Sink, _: &AbsPath) -> Receipt {
        let channel = &mut self.0.channel;
        let receipt = stream::relay(channel, sink);
        if receipt.error.is_some() {
            return receipt;
        }
        match channel.receive::<Vec<Fault>>() {
            Ok(faults) => Receipt { faults: faults.into_iter().map(without_cure).collect(), ..Receipt::default() }
                .defused()
                .and(receipt),
            Err(error) => receipt.and(channel.lost(&error).into()),
        }
    }
}
