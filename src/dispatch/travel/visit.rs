//! The box's end. Root clears the way, and then the whole process becomes the user.

use std::io::{self, Write};
use std::path::Path;

use boxhome_agents::seed::request::SeedMessage;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_agents::{seed, teleport};
use boxhome_copy::privileged_sink::RootTasks;
use boxhome_copy::{CopyResult, Endpoint, SourceKind};
use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_fs::{Error, Fault};
use boxhome_privileged::chown::destination::DestinationSetup;
use boxhome_privileged::identity;
use boxhome_protocol::Channel;
use boxhome_sync as workspace;
use boxhome_sync::SyncMessage;

use crate::dispatch::copy::CopyProgress;
use crate::dispatch::repair_here;
use crate::dispatch::session::Session;
use crate::model::report::Summary;
use crate::model::request::FixRequest;
use crate::wire::errand::BoxReply;
use crate::wire::trip::{Goal, Trip};

pub fn serve(mut session: Session<'_>, trip: &Trip, channel: &mut Channel) -> io::Result<()> {
    let progress = CopyProgress::default();
    let prepared = prepare(&session, &session.site(&progress, false, trip.dry_run), &trip.goal);
    let prepared = prepared.and_then(|repaired| session.become_user().map(|()| repaired));
    // The rest of the exchange follows, unless this has an error.
    channel.queue_frame(
        &BoxReply::Done(session.result(prepared.clone().map(|_| (Vec::new(), Summary::Nothing {})))),
        &[],
    )?;
    session.caller = identity::current();
    let site = session.site(&progress, false, trip.dry_run);
    let outcome = match (prepared, &trip.goal) {
        (Err(_), _) => Ok(()),
        (Ok((repaired, skips)), Goal::Seed(SeedMessage { settings, .. })) => {
            seed::receive(&site, settings, channel);
            check(&session, skips, trip.dry_run).and_then(|checked| channel.queue_message(&(repaired, checked)))
        }
        (_, Goal::Teleport(TeleportMessage::Receive { agent, dir, offer })) => {
            teleport::receive_in_box(&site, *agent, dir.as_ref(), offer, channel)
        }
        (_, Goal::Teleport(TeleportMessage::Send { agent, dir, id, host_dir: hosts_dir })) => {
            teleport::send_from_box(&site, *agent, [dir.as_ref(), hosts_dir], id.as_deref(), channel)
        }
        (_, Goal::Sync(SyncMessage::Push { dir, includes, excludes })) => {
            workspace::serve::push(&site, dir.as_ref(), includes, excludes, channel)
        }
        (_, Goal::Sync(SyncMessage::Pull { dir, excludes, wants_snapshot })) => {
            workspace::serve::pull(&site, dir.as_ref(), excludes, *wants_snapshot, channel)
        }
    };
    // A host that has heard enough hangs up, and that is no failure.
    let _ = outcome.map_or_else(|error| channel.send_error(&error), |()| Ok(())).and_then(|()| channel.flush());
    Ok(())
}

/// Root's part. Returns how many entries were repaired, and what the repair left alone.
fn prepare(session: &Session<'_>, site: &Endpoint<'_>, goal: &Goal) -> Result<(u64, Vec<Fault>), Error> {
    let contract = &session.loaded.contract;
    let clear_the_way = |dir: &Path| {
        if session.caller.uid != contract.user.ids.uid {
            let plan = site.plan(dir, SourceKind::Archive)?;
            RootTasks::begin(
                DestinationSetup::new(&session.view, contract, &session.accounts),
                contract,
                &plan,
                &site.rules(),
            )?;
        }
        Ok::<_, Error>(())
    };
    match goal {
        // What is written afterwards is the user's, so the repair can come first, and lets it be written.
        Goal::Seed(_) if !contract.user.ids.uid.is_root() => {
            let request =
                FixRequest { options: session.options.clone(), dry_run: site.dry_run, ..FixRequest::default() };
            let (mut faults, summary) = repair_here(session, &request)?;
            faults.retain(|fault| fault.code.as_str().starts_with("skipped-"));
            return Ok((if let Summary::Fix { changed, .. } = summary { changed } else { 0 }, faults));
        }
        Goal::Teleport(TeleportMessage::Receive { agent, dir, offer }) => {
            teleport::target_dirs(site, *agent, dir.as_ref(), offer)?.iter().try_for_each(|dir| clear_the_way(dir))?;
        }
        Goal::Sync(SyncMessage::Push { dir, .. }) => {
            clear_the_way(dir.as_ref())?;
            // It is needed only for a directory without git, and the step that needs it says what is wrong.
            let _ = site.state_dir().and_then(|state| clear_the_way(&state));
        }
        Goal::Seed(_) | Goal::Teleport(_) | Goal::Sync(_) => {}
    }
    Ok((0, Vec::new()))
}

/// A dry run has repaired nothing, so what it would find says nothing.
fn check(session: &Session<'_>, skips: Vec<Fault>, dry_run: bool) -> Result<CopyResult, Error> {
    let found = if dry_run { Vec::new() } else { session.check(&session.loaded.contract, CheckDepth::Full)?.faults };
    Ok(CopyResult { faults: [skips, found].concat(), ..CopyResult::default() })
}
