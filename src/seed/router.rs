//! The box's end of `seed`: one stream, in which each source has a destination of its own.

use std::collections::VecDeque;

use crate::model::entry::{Entry, Name, Stamp};
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::stream::{Action, Content, Ending, MOST_LISTED, Piece, Receipt, Sink, Stop, Want};
use crate::transfer::receiver::Receiver;
use crate::transfer::site::Site;
use crate::wire::channel::Channel;
use crate::wire::stream;
use crate::wire::trip::Setting;

struct Route {
    path: AbsPath,
    writer: Receiver,
    is_credential: bool,
}

struct Router {
    /// `None` where a destination was refused.
    routes: Vec<Option<Route>>,
    answers: VecDeque<Vec<Want>>,
    sent: Vec<(Action, AbsPath)>,
    refusals: Receipt,
}

/// One that cannot be written keeps none of the others from it.
pub fn receive(site: &Site<'_>, settings: &[Setting], channel: &mut Channel) {
    let (mut refusals, mut notes) = (Receipt::default(), Notes::default());
    let mut open = |setting: &Setting| {
        let refused = match site.place(&setting.profile, &setting.template) {
            Err(homeless) => homeless.into(),
            Ok(path) => match site.plan(&path, setting.shape).map(|plan| site.open(&plan)) {
                Ok(Ok(writer)) => return Some(Route { path, writer, is_credential: setting.is_credential }),
                Ok(Err(refusal)) => refusal,
                Err(error) => {
                    notes.add(Cause::Unsafe(error.message), path);
                    return None;
                }
            },
        };
        refusals = std::mem::take(&mut refusals).and(refused);
        None
    };
    let routes = settings.iter().map(&mut open).collect();
    refusals.faults.extend(notes.faults());
    stream::relay(channel, &mut Router { routes, answers: VecDeque::new(), sent: Vec::new(), refusals });
}

impl Router {
    fn route(&mut self, entry: &Entry) -> Option<(&mut Route, Entry)> {
        let route = self.routes.get_mut(entry.name.top)?.as_mut()?;
        let stamp = Stamp { mode: entry.stamp.mode & if route.is_credential { 0o700 } else { 0o755 }, ..entry.stamp };
        Some((route, Entry { name: Name { top: 0, path: entry.name.path.clone() }, body: entry.body.clone(), stamp }))
    }
}

impl Sink for Router {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        let mut wants = Vec::new();
        for entry in entries {
            let ask =
                |(route, entry): (&mut Route, _)| route.writer.offer(&[entry]).and_then(|()| route.writer.wants());
            wants.extend(self.route(entry).map_or(Ok(vec![Want::No]), ask)?);
        }
        self.answers.push_back(wants);
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        self.answers.pop_front().ok_or(Stop::Sink)
    }

    fn put(&mut self, entry: &Entry, source: &mut dyn Content) -> Result<(), Stop> {
        let Some((route, entry)) = self.route(entry) else { return Ok(()) };
        let (mut content, path) = (Noted { source, is_same: false }, route.path.join(&entry.name.path));
        route.writer.put(&entry, &mut content)?;
        if !entry.is_folder() && !content.is_same && self.sent.len() < MOST_LISTED {
            self.sent.push((Action::Write, path));
        }
        Ok(())
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        let receipts = self.routes.iter_mut().flatten().map(|route| route.writer.finish(is_whole));
        let mut all = receipts.fold(std::mem::take(&mut self.refusals), Receipt::and);
        let failed: Vec<_> = all.faults.iter().filter(|fault| fault.is_error()).map(|fault| &fault.path).collect();
        self.sent.retain(|(_, path)| !failed.contains(&path));
        all.listed = std::mem::take(&mut self.sent);
        all
    }
}

struct Noted<'a> {
    source: &'a mut dyn Content,
    is_same: bool,
}

impl Content for Noted<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        self.source.next().inspect(|piece| self.is_same = matches!(piece, Piece::End(Ending::Same)))
    }
}
