//! Runs the checks of `doctor` against an image's layers, along with checks that only apply to an image.

mod containerfile;
mod cure;
mod entrypoint;
mod grants;
mod here_documents;
mod history;
mod lines;
mod policy;
mod scene;
mod sealing;
mod source;
mod tools;
mod volumes;

use std::ffi::OsString;

use boxhome_diagnose::contract::image::{Launch, LocalContract};
use boxhome_diagnose::contract::visit::container_login;
use boxhome_diagnose::contract::{self, Loaded};
use boxhome_diagnose::image::view::Mounted;
use boxhome_diagnose::image::{Image, Wanted};
use boxhome_fs::access::trail;
use boxhome_fs::account::{self, Accounts};
use boxhome_fs::{AbsPath, Account, Code, Environment, Error, ErrorCode, Gid, Severity, Uid, View, escape, text};

use self::containerfile::Containerfile;
use self::grants::Grants;
use self::history::History;
use self::policy::Policy;
use self::scene::Scene;
use self::sealing::Sealing;
use crate::model::audit::{AuditRequest, AuditSummary};
use crate::model::report::Finding;
use crate::model::request::Options;

/// The `PATH` that Docker and Podman set if the image sets none.
const USUAL_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Paths are compared pairwise, so a contract inside an image must not be able to name any number of them.
const MOST_CONTRACT_PATHS: usize = 2000;
/// The owner that Docker gives to a volume or working directory that the image lacks.
const ROOT: (Uid, Gid) = (Uid::ROOT, Gid(0));
const MOST_FORMER_IDS_BYTES: u64 = 4096;
const IMAGES_OWN: &str = "the image's own user";

pub struct Audited {
    pub user: Account,
    /// Why this user was chosen.
    pub because: &'static str,
    pub findings: Vec<Finding>,
    pub summary: AuditSummary,
}

/// Audits an image. `host` and `host_environment` describe this machine, where the contract file may be.
pub fn audit(
    request: &AuditRequest,
    options: &Options,
    host: &impl View,
    here: &Environment,
) -> Result<Audited, Error> {
    // Validate the cheap inputs before reading the image.
    contract::check(&options.selection())?;
    request.environment.iter().try_for_each(check_variable)?;
    let local = LocalContract::read(host, &options.selection(), here)?;
    let policy = request.policy.as_deref().map(Policy::named).transpose()?;
    let containerfile = request.containerfile.as_deref().map(Containerfile::read).transpose()?;
    let (title, source) = source::find(&request.image, &request.connection)?;
    let wanted = Wanted { platform: request.platform.as_deref(), tag: request.tag.as_deref() };
    let mut image = Image::open(&title, source, &wanted)?;

    let audited = judge(&mut image, request, options, local, policy, containerfile.as_ref());
    // If a file could not be read, report that: it may be the cause of everything else that looks wrong.
    image.failure().cloned().map_or(audited, Err)
}

fn check_variable(entry: &OsString) -> Result<(), Error> {
    let name = entry.as_encoded_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
    if name.is_empty() || name.len() == entry.len() || name.iter().any(u8::is_ascii_whitespace) {
        let why = format!("--env `{}` is not NAME=VALUE; write both, with no space before the `=`", escape(entry));
        return Err(ErrorCode::Usage.because(why));
    }
    Ok(())
}

fn judge(
    image: &mut Image,
    request: &AuditRequest,
    options: &Options,
    local: Option<LocalContract>,
    policy: Option<Policy>,
    containerfile: Option<&Containerfile>,
) -> Result<Audited, Error> {
    let entries = image.entries();
    image.provide_devices();
    image.config.volumes.clone().iter().for_each(|volume| image.provide(volume, ROOT));
    let view = Mounted::new(image);
    let limit =
        |path: &AbsPath| if path.ends_with(account::FORMER_IDS) { MOST_FORMER_IDS_BYTES } else { account::MOST_BYTES };
    let accounts = Accounts::load(|path| trail::read(&view, path, limit(path)));
    let policy = policy.map_or_else(|| Policy::of_image(&view), |policy| Ok(Some(policy)))?;
    let launch = launch(image, request, &accounts, policy.as_ref());
    let (loaded, contract_file) = contract::image::load(&view, &accounts, &options.selection(), local, launch)?;
    let Loaded { contract, mut chosen_because, mut notes, environment, .. } = loaded;
    if contract.needs.len() + contract.protected.len() + contract.ignores.len() > MOST_CONTRACT_PATHS {
        let why =
            format!("the contract is past the limit of {MOST_CONTRACT_PATHS} paths; name the trees that hold them");
        return Err(ErrorCode::BadContract.because(why));
    }

    if chosen_because == IMAGES_OWN && contract.user.ids.uid.is_root() {
        chosen_because = "the image's own user, who can write anything; name the agent with --user";
    } else if chosen_because == IMAGES_OWN {
        // A uid given with `--user` may lack an account, but the image's own user must have one.
        notes.iter_mut().filter(|note| note.code == Code::NoAccount).for_each(|note| note.severity = Severity::Error);
    }

    let grants = policy.as_ref().and_then(|policy| Grants::apply(policy, image, &contract.user));
    image.config.working_folder.clone().iter().for_each(|folder| image.provide(folder, ROOT));
    let view = Mounted::new(image);
    let scene = Scene::new(image, &view, &accounts, &contract, &environment, grants.as_ref(), request)?;
    let diagnosis = scene.diagnose(notes)?;
    let (history, sealing) = (History::new(&scene, containerfile), Sealing::new(&scene, &diagnosis.faults));
    let findings = diagnosis.faults.iter().map(|fault| {
        let mut finding = Finding { step: history.blame(fault), ..Finding::from(fault) };
        let (text, lines) = sealing.cure(fault).unwrap_or_else(|| scene.cure(fault));
        (finding.remedy.text, finding.remedy.containerfile) = (text, lines.finish(&scene));
        finding
    });
    let findings = findings.collect();
    let summary = AuditSummary {
        image: request.image.to_string_lossy().into(),
        platform: image.config.platform.clone(),
        layers: image.config.history.iter().filter(|step| step.layer.is_some()).count() as u64,
        entries,
        contract: contract_file.map(|path| path.to_string_lossy().into()),
        policy: policy.map(|policy| policy.name),
        containerfile: containerfile.map(|file| file.name.clone()),
        profiles: contract.profiles.clone(),
        checked: diagnosis.checked,
        scanned: diagnosis.scanned,
        ignored: diagnosis.ignored,
    };
    Ok(Audited { user: contract.user.clone(), because: chosen_because, findings, summary })
}

/// Works out the user, environment and working directory that a container of this image starts with.
fn launch(image: &Image, request: &AuditRequest, accounts: &Accounts, policy: Option<&Policy>) -> Launch {
    let config = &image.config;
    let login_as = |spec: &str, because, source: &str| {
        container_login(accounts, spec, &[]).map(|login| (login, because)).map_err(|error| {
            let (spec, why) = (text::shortened(escape(spec)), text::shortened(error.message));
            error.code.because(format!(
                "{source} is `{spec}`, which the image's /etc/passwd or /etc/group lacks, so it cannot start: {why}"
            ))
        })
    };
    let mut login = match policy.and_then(|policy| policy.user.as_deref()) {
        Some(user) => login_as(user, "named by the policy", "the policy's run_as_user"),
        None => login_as(&config.user, IMAGES_OWN, "the image's User"),
    };
    if let Some(group) = policy.and_then(|policy| policy.group.as_deref()) {
        login = login.and_then(|(mut login, because)| {
            let gid = login_as(&format!("0:{group}"), because, "the policy's run_as_group")?.0.ids.gid;
            let former = std::mem::replace(&mut login.ids.gid, gid);
            login.ids.groups.retain(|&group| group != former);
            Ok((login, because))
        });
    }
    let own = [USUAL_PATH].into_iter().chain(config.environment.iter().map(String::as_str)).map(str::as_bytes);
    Launch {
        login,
        environment: Environment::of(own.chain(request.environment.iter().map(|entry| entry.as_encoded_bytes()))),
        folder: config.working_folder.clone().unwrap_or_else(AbsPath::root),
        resets_home: entrypoint::is_roots(config, accounts) && !scene::is_given(request, "HOME"),
    }
}
