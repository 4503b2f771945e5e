//! `seed`: the settings that each profile lists, from where they lie here to where they belong in the box.

mod router;
mod secrets;

use std::os::unix::ffi::OsStrExt;

pub use self::router::receive;
use crate::access::trail;
use crate::contract::profile::Profile;
use crate::model::chmod::Chmod;
use crate::model::code::Code;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::fault::{Advice, Fault};
use crate::model::name::AbsPath;
use crate::model::stream::Receipt;
use crate::model::travel::{Log, SeedRequest};
use crate::transfer::gate::Gate;
use crate::transfer::site::{Dial, Site};
use crate::transfer::source;
use crate::tree::globs::Globs;
use crate::tree::reader::{Reader, Root};
use crate::wire::stream::FarSink;
use crate::wire::trip::{Goal, Setting};

/// In a folder of settings: databases, history, and what a tool installs there by itself.
const NEVER: [&str; 7] = ["*.sqlite", "*.sqlite3", "*.db", "*-wal", "*-shm", ".git", "/.system"];
const ONLY_WITH_CREDENTIALS: [&str; 5] = [".env", ".env.*", "!.env.example", "auth.json", ".credentials.json"];

/// What there is to send.
fn gather(
    site: &Site<'_>,
    request: &SeedRequest,
    profiles: &[&Profile],
    log: &mut Log,
) -> Result<Vec<(Setting, Root)>, Error> {
    let (excludes, mut found) = (Globs::new(&request.exclude)?, Vec::<(Setting, Root)>::new());
    let mut skip = |path: &AbsPath, what: String, why: &str, advice: &str| {
        log.find(Fault::warning(Code::SkippedPath, path, what, why.into(), Advice::for_user(advice)));
    };
    for profile in profiles {
        let before = found.len();
        for (template, is_credential) in
            profile.seeds().filter(|&(_, is_credential)| request.credentials || !is_credential)
        {
            let path = site.place(profile.name, template)?;
            let name = RelPath::new(path.file_name().unwrap_or_default().as_bytes()).unwrap_or_default();
            if !path.exists() || excludes.matches_below(&name, path.is_dir()) {
                continue;
            }
            let root = site.find(&path)?;
            let text = || trail::read(site.view, &root.physical, 4 << 20).unwrap_or_default();
            if !request.credentials && secrets::are_in(&text(), &profile.secrets) {
                let advice = "send it with --credentials, or move the secret into a variable";
                skip(&path, format!("left out {path}"), "it holds a key, a token or a password", advice);
                continue;
            }
            let setting = Setting {
                profile: profile.name.into(),
                template: template.into(),
                shape: source::shape(&root),
                is_credential,
            };
            found.push((setting, root));
        }
        if found.len() == before {
            let home = site.home.clone().unwrap_or_else(AbsPath::root);
            skip(
                &home,
                format!("sent nothing for {}", profile.title),
                "it has no settings here that may be sent",
                "nothing needs doing",
            );
        }
    }
    Ok(found)
}

pub fn seed(site: &Site<'_>, request: &SeedRequest, dial: Dial<'_>, log: &mut Log) -> Result<(), Error> {
    let named = request.profiles.iter().map(|name| Profile::named(name).map_err(|why| ErrorCode::Usage.because(why)));
    let mut profiles: Vec<_> = named.collect::<Result<_, _>>()?;
    profiles.sort_by_key(|profile| profile.name);
    profiles.dedup_by_key(|profile| profile.name);
    if profiles.is_empty() {
        return Err(ErrorCode::Usage.because("there is nothing to seed; name a profile, such as codex"));
    }
    let (settings, roots): (Vec<_>, _) = gather(site, request, &profiles, log)?.into_iter().unzip();
    let withheld = ONLY_WITH_CREDENTIALS.iter().filter(|_| !request.credentials);
    let excludes: Vec<_> =
        request.exclude.iter().cloned().chain(withheld.chain(&NEVER).map(|&glob| glob.into())).collect();
    let reader = Reader::start(roots, Globs::new(&excludes)?, Vec::new())?;

    let mut client =
        dial(Goal::Seed { profiles: profiles.iter().map(|profile| profile.name.into()).collect(), settings })?;
    let (mut far, chmod) = (FarSink::new(&mut client.channel), Chmod::parse("u+rw")?);
    let mut sink = Gate::new(&mut far, Some(&chmod), site.progress);
    let (flow, faults) = reader.send(&mut sink, site.dry_run);
    log.add(Receipt::close(&mut sink, flow, faults));
    if log.receipt.error.is_none() {
        let (repaired, checked): (u64, Receipt) = client.channel.hear()?;
        log.repaired = Some(repaired);
        log.add(checked.defused());
    }
    Ok(())
}
