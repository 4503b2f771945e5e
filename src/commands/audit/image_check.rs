//! One audit from start to end: opening the image, loading its contract, and collecting the findings.

use std::ffi::OsString;

use boxhome_diagnose::contract::host_context::container_login;
use boxhome_diagnose::contract::image::{ImageLaunch, LocalContract};
use boxhome_diagnose::contract::{self, LoadedContract, Selection};
use boxhome_diagnose::image::{Image, ImageSelector, ImageView};
use boxhome_fs::access::resolve;
use boxhome_fs::account::{FORMER_IDS_FILE, MAX_ACCOUNT_FILE_BYTES};
use boxhome_fs::{
    AbsPath, Account, Accounts, Code, Environment, Error, ErrorCode, Gid, Severity, Uid, View, escape, text,
};
use boxhome_privileged::OwnRights;

use super::auditor::{Auditor, is_set_by_flag};
use super::containerfile::Containerfile;
use super::hardening::Hardening;
use super::history::BuildHistory;
use super::policy::{self, Policy, PolicyGrants};
use super::request::AuditRequest;
use super::{entrypoint, source};
use crate::options::Options;
use crate::report::{AuditSummary, Finding};

/// The `PATH` that Docker and Podman set if the image sets none.
const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Paths are compared pairwise, so a contract inside an image must not be able to name any number of them.
const MAX_PATHS: usize = 2000;
/// The owner that Docker gives to a volume or working directory that the image lacks.
const ROOT: (Uid, Gid) = (Uid::ROOT, Gid(0));
const MAX_FORMER_IDS_BYTES: u64 = 4096;
const IMAGE_USER_REASON: &str = "the image's own user";

pub struct AuditOutcome {
    pub user: Account,
    /// Why this user was chosen.
    pub because: &'static str,
    pub findings: Vec<Finding>,
    pub summary: AuditSummary,
}

/// Audits an image. `host` and `host_environment` describe this machine, where the contract file may be.
pub fn open_and_check(
    rights: OwnRights,
    request: &AuditRequest,
    options: &Options,
    host: &impl View,
    host_environment: &Environment,
) -> Result<AuditOutcome, Error> {
    // Validate the cheap inputs before reading the image.
    contract::validate_options(&options.selection())?;
    request.environment.iter().try_for_each(check_variable)?;
    let local = LocalContract::read(host, &options.selection(), host_environment)?;
    let selection = contract::image::with_local_profiles(host, options.selection(), host_environment)?;
    let policy = request.policy.as_deref().map(Policy::from_file).transpose()?;
    let containerfile = request.containerfile.as_deref().map(Containerfile::read).transpose()?;
    let (title, source) = source::find(&request.image, &request.connection)?;
    let selector = ImageSelector { platform: request.platform.as_deref(), tag: request.tag.as_deref() };
    let mut image = Image::open(rights, &title, source, &selector)?;

    let audited = check_image(&mut image, request, &selection, local, policy, containerfile.as_ref());
    // If a file could not be read, report that: it may be the cause of everything else that looks wrong.
    image.failure().cloned().map_or(audited, Err)
}

fn check_variable(entry: &OsString) -> Result<(), Error> {
    let name = entry.as_encoded_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
    if name.is_empty() || name.len() == entry.len() || name.iter().any(u8::is_ascii_whitespace) {
        let why = format!("--env `{}` is not NAME=VALUE; write both, with no space before the `=`", escape(entry));
        return Err(ErrorCode::Usage.error(why));
    }
    Ok(())
}

fn check_image(
    image: &mut Image,
    request: &AuditRequest,
    selection: &Selection,
    local: Option<LocalContract>,
    policy: Option<Policy>,
    containerfile: Option<&Containerfile>,
) -> Result<AuditOutcome, Error> {
    let entries = image.entries();
    image.ensure_devices();
    image.config.volumes.clone().iter().for_each(|volume| image.ensure_dir(volume, ROOT));
    let view = ImageView::new(image);
    let limit = |is_former_ids| if is_former_ids { MAX_FORMER_IDS_BYTES } else { MAX_ACCOUNT_FILE_BYTES };
    let accounts = Accounts::load(|path| resolve::read_file(&view, path, limit(path.ends_with(FORMER_IDS_FILE))));
    let policy = policy.map_or_else(|| Policy::from_image(&view), |policy| Ok(Some(policy)))?;
    let launch = launch_settings(image, request, &accounts, policy.as_ref());
    let (loaded, contract_file) = contract::image::load(&view, &accounts, selection, local, launch)?;
    let LoadedContract { contract, mut user_reason, mut faults, environment, .. } = loaded;
    if contract.needs.len() + contract.protected.len() + contract.ignores.len() > MAX_PATHS {
        let why = format!("the contract is past the limit of {MAX_PATHS} paths; name the trees that hold them");
        return Err(ErrorCode::BadContract.error(why));
    }

    if user_reason == IMAGE_USER_REASON && contract.user.ids.uid.is_root() {
        user_reason = "the image's own user, who can write anything; name the agent with --user";
    } else if user_reason == IMAGE_USER_REASON {
        // A uid given with `--user` may lack an account, but the image's own user must have one.
        faults.iter_mut().filter(|it| it.code == Code::NoAccount).for_each(|it| it.severity = Severity::Error);
    }

    let grants = policy.as_ref().and_then(|policy| PolicyGrants::apply(policy, image, &contract.user));
    image.config.working_dir.clone().iter().for_each(|dir| image.ensure_dir(dir, ROOT));
    let view = ImageView::new(image);
    let mut auditor = Auditor::new(&view, &accounts, &contract, &environment, grants.as_ref(), request)?;
    if let Some(start) = auditor.broken_start() {
        auditor.add_broken_start(start);
    }
    let diagnosis = auditor.diagnose(faults)?;
    let (history, hardening) =
        (BuildHistory::new(&auditor, containerfile), Hardening::new(&auditor, &diagnosis.faults));
    let to_finding = |fault| {
        let mut finding = Finding { step: history.blame(fault), ..Finding::new(fault) };
        let (text, lines) = hardening.remedy(fault).unwrap_or_else(|| auditor.remedy(fault));
        (finding.remedy.text, finding.remedy.containerfile) = (text, lines.finish(&image.config.user, &accounts));
        finding
    };
    let findings = diagnosis.faults.iter().map(to_finding).collect();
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
    Ok(AuditOutcome { user: contract.user.clone(), because: user_reason, findings, summary })
}

/// Works out the user, environment and working directory that a container of this image starts with.
fn launch_settings(image: &Image, request: &AuditRequest, accounts: &Accounts, policy: Option<&Policy>) -> ImageLaunch {
    let config = &image.config;
    let login_as = |spec: &str, because, source: &str| {
        container_login(accounts, spec, &[]).map(|login| (login, because)).map_err(|error| {
            let (spec, why) = (text::truncated(escape(spec)), text::truncated(error.message));
            let problem = "which the image's /etc/passwd or /etc/group lacks, so it cannot start";
            error.code.error(format!("{source} is `{spec}`, {problem}: {why}"))
        })
    };
    let mut login = match policy.and_then(|policy| policy.user.as_deref()) {
        Some(user) => login_as(user, "named by the policy", "the policy's run_as_user"),
        None if policy.is_some() && config.user.is_empty() => {
            login_as(policy::DEFAULT_USER, "OpenShell's default", "OpenShell's default user")
        }
        None => login_as(&config.user, IMAGE_USER_REASON, "the image's User"),
    };
    if let Some(group) = policy.and_then(|policy| policy.group.as_deref()) {
        login = login.and_then(|(mut login, because)| {
            let gid = login_as(&format!("0:{group}"), because, "the policy's run_as_group")?.0.ids.gid;
            let former = std::mem::replace(&mut login.ids.gid, gid);
            login.ids.groups.retain(|&group| group != former);
            Ok((login, because))
        });
    }
    let own = [DEFAULT_PATH].into_iter().chain(config.environment.iter().map(String::as_str)).map(str::as_bytes);
    let given = request.environment.iter().map(|entry| entry.as_encoded_bytes());
    ImageLaunch {
        login,
        environment: Environment::from_entries(own.chain(given)),
        dir: policy.map(|_| policy::working_dir(image)).or(config.working_dir.clone()).unwrap_or_else(AbsPath::root),
        resets_home: entrypoint::runs_as_root(config, accounts) && !is_set_by_flag(request, "HOME"),
        home: policy.filter(|_| !is_set_by_flag(request, "HOME")).map(|_| policy::working_dir(image)),
    }
}
