//! Turns a command's result into a report, in which each remedy is a command line that this caller can run as it is.

use std::cell::OnceCell;
use std::ffi::OsString;

use boxhome_diagnose::contract::profile_set;
use boxhome_fs::text::rwx;
use boxhome_fs::{AbsPath, Advice, Fault, FixAction, FixTarget, RemedyAction, anchored_at, quote};
use boxhome_remote::Route;

use super::connector::BoxConnector;
use super::messages::{ChosenUser, CommandResult};
use super::program;
use super::session::Session;
use crate::report::{Finding, Remedy, Report, User};

pub struct ReportBuilder<'a> {
    session: &'a Session<'a>,
    remote: Option<RemoteBox<'a>>,
    /// The user that the remedies are for.
    chosen: ChosenUser,
    /// How to call boxhome, without and with sudo.
    program: [OnceCell<OsString>; 2],
}

/// The box in which the remedies have to be run.
#[derive(Clone, Copy)]
pub struct RemoteBox<'a> {
    pub route: &'a Route,
    pub connector: &'a BoxConnector,
    pub is_under_sudo: bool,
}

impl<'a> ReportBuilder<'a> {
    pub fn new(session: &'a Session<'a>, remote: Option<RemoteBox<'a>>) -> Self {
        Self { session, remote, chosen: session.chosen_user(), program: Default::default() }
    }

    pub fn report(mut self, command: &'static str, result: CommandResult) -> Report {
        let CommandResult { chosen, faults, summary, error } = result;
        if let Some(chosen) = chosen.as_ref().filter(|_| self.remote.is_some()) {
            self.chosen = chosen.clone();
        }
        let mut report = Report {
            error,
            sandbox: chosen.as_ref().and_then(|chosen| chosen.sandbox.clone()),
            user: chosen.map(|chosen| User::new(chosen.user, chosen.because)),
            findings: faults.iter().map(|fault| self.finding(fault)).collect(),
            summary,
            box_name: self.remote.map(|remote| remote.route.name.to_string()),
            ..Report::new(command)
        };
        report.decide(Some(self.session.options.fail_on));
        report
    }

    pub fn finding(&self, fault: &Fault) -> Finding {
        let remedy =
            self.remote.map_or_else(|| self.remedy(&fault.advice), |remote| self.remedy_in(remote, &fault.advice));
        Finding { remedy, ..Finding::new(fault) }
    }

    fn remedy(&self, advice: &Advice) -> Remedy {
        let needs_sudo = advice.needs_root && !self.session.caller.uid.is_root();
        let argv = advice.action.as_ref().and_then(|action| self.argv(action, needs_sudo));
        let command: Option<Vec<_>> =
            argv.map(|argv| needs_sudo.then(|| "sudo".into()).into_iter().chain(argv).collect());
        let is_fix = matches!(advice.action, Some(RemedyAction::Fix(_)));
        let condition = match &command {
            // No sandbox lets sudo work.
            Some(_) if needs_sudo && self.session.confinement.sandbox.is_some() => Some("from outside this sandbox"),
            Some(_) if needs_sudo && is_fix && !program::is_safe_for_sudo(self.session) => Some(
                "once root has installed a boxhome of its own in /usr/local/bin, since this one is the user's to \
                 change",
            ),
            _ => None,
        };
        match (command, condition) {
            (Some(argv), Some(condition)) => {
                let line = argv.iter().map(quote).collect::<Vec<_>>().join(" ");
                Remedy {
                    text: format!("{}, {condition}: `{line}`", advice.text),
                    needs_root: true,
                    ..Remedy::new(advice)
                }
            }
            (command, _) => Remedy { command, ..Remedy::new(advice) },
        }
    }

    /// A remedy for a box. `fix` reaches the box by itself, with `--box`. Any other command is run through the
    /// transport, and only if none of its words needs quoting, since a transport may pass them to a shell.
    fn remedy_in(&self, remote: RemoteBox<'_>, advice: &Advice) -> Remedy {
        let (route, needs_root, text) = (remote.route, advice.needs_root, &advice.text);
        let Some((action, argv)) = advice.action.as_ref().and_then(|action| Some((action, self.argv(action, false)?)))
        else {
            return Remedy::new(advice);
        };
        let words: Vec<_> = argv.iter().map(quote).collect();
        let is_plain = words.iter().zip(&argv).all(|(quoted, word)| word == quoted.as_str());
        let command = match action {
            _ if needs_root && !self.chosen.has_root => None,
            RemedyAction::Fix(_) => Some(argv),
            _ if needs_root && is_plain && route.is_pipe() => {
                let sudo = ["sudo", "-n"].into_iter().filter(|_| remote.is_under_sudo);
                let inside: Vec<_> = sudo.chain(words.iter().map(String::as_str)).collect();
                Some(route.argv(Some("0"), &inside).into_iter().map(Into::into).collect())
            }
            _ => None,
        };
        let text = match (&command, action) {
            (Some(_), _) => text.clone(),
            (None, RemedyAction::Fix(_)) => format!(
                "{text}; that takes root, which this way into {} does not give, so do it in the image",
                route.name
            ),
            (None, _) => format!(
                "{text}, in {} as {}: `{}`",
                route.name,
                if needs_root { "root" } else { "the user" },
                words.join(" ")
            ),
        };
        Remedy { text, command, ..Remedy::new(advice) }
    }

    fn argv(&self, action: &RemedyAction, needs_sudo: bool) -> Option<Vec<OsString>> {
        let ids = &self.chosen.user.ids;
        let on = |words: &[&str], path: &AbsPath| {
            Some(words.iter().map(OsString::from).chain([path.as_os_str().into()]).collect())
        };
        match action {
            RemedyAction::Fix(fix) => Some(self.fix(fix, needs_sudo)),
            RemedyAction::CreateDir(path) => {
                on(&["install", "-d", "-o", &ids.uid.to_string(), "-g", &ids.gid.to_string()], path)
            }
            RemedyAction::MakeSharedTemp(path) => on(&["install", "-d", "-m", "1777"], path),
            RemedyAction::WidenAclMask(path, bits) => {
                // The group's bits are the mask, so this needs no setfacl in the box.
                on(&["chmod", &format!("g+{}", rwx(*bits).replace('-', ""))], path)
            }
            RemedyAction::ClearFlags(path) => on(&["chattr", "-ia"], path),
            // If root ran this, it would make root trust the hooks of a repository that the user can write.
            RemedyAction::TrustRepository(_) if self.remote.is_none() && self.session.caller.uid != ids.uid => None,
            RemedyAction::TrustRepository(path) => on(&["git", "config", "--global", "--add", "safe.directory"], path),
        }
    }

    /// The values of `--profile` for a remedy. `fix` cannot find a profile's file by itself, so those are always named.
    fn profile_values(&self, fix: &FixAction, needs_sudo: bool) -> Vec<OsString> {
        let given = &self.session.options.profiles;
        let files: Vec<(&String, &AbsPath, bool)> = match self.remote {
            Some(remote) => remote.connector.profiles.iter().map(|sent| (&sent.word, &sent.path, true)).collect(),
            None => {
                let named = self.session.loaded.profiles.named_files.iter();
                named.map(|file| (&file.word, &file.path, file.is_for_root || !needs_sudo)).collect()
            }
        };
        let repeats_flags = fix.target == FixTarget::Contract || files.iter().any(|&(.., is_usable)| is_usable);
        let mut values = Vec::new();
        for word in fix.profile.iter().chain(given.iter().filter(|_| repeats_flags)) {
            let file = files.iter().find(|(typed, path, _)| *typed == word || path.file_stem() == Some(word.as_ref()));
            let value: Option<OsString> = match file {
                // The flag would split a path at a comma.
                Some((_, path, is_usable)) => {
                    (*is_usable && !path.to_string_lossy().contains(',')).then(|| path.as_os_str().into())
                }
                // A box chooses `fix.profile`, and must not make the remedy read a file of the host.
                None => profile_set::is_name(word.trim()).then(|| word.into()),
            };
            values.extend(value.filter(|value| !values.contains(value)));
        }
        values
    }

    fn fix(&self, fix: &FixAction, needs_sudo: bool) -> Vec<OsString> {
        let (options, loaded) = (self.session.options, &self.session.loaded);
        let user = &self.chosen.user;
        let program =
            self.program[usize::from(needs_sudo)].get_or_init(|| program::for_remedy(self.session, needs_sudo));
        let mut argv = vec![program.clone(), "fix".into()];
        let mut flag = |name: &str, value: OsString| match value.as_encoded_bytes().starts_with(b"-") {
            true => argv.push([name.into(), value].into_iter().collect::<Vec<OsString>>().join("=".as_ref())),
            false => argv.extend([name.into(), value]),
        };
        if let Some(RemoteBox { route, .. }) = self.remote {
            flag("--box", route.name.to_string().into());
            route.rsh.iter().for_each(|rsh| flag("--rsh", rsh.into()));
            route.adapter().iter().for_each(|adapter| flag("--adapter", adapter.into()));
            options.connection.helper.iter().for_each(|helper| flag("--helper", helper.into()));
        }
        let named = options.user.clone().filter(|spec| spec.contains(':'));
        flag("--user", named.unwrap_or_else(|| user.spec()).into());
        let sent = self.remote.and_then(|remote| remote.connector.contract.as_ref()).map(|(path, _)| path);
        if let Some(file) = sent.or(loaded.file_for_root.as_ref()) {
            flag("--config", file.as_os_str().into());
        }
        for profile in self.profile_values(fix, needs_sudo) {
            flag("--profile", profile);
        }
        for glob in
            fix.glob_base.as_ref().map_or_else(|| options.exclude.clone(), |base| anchored_at(&options.exclude, base))
        {
            flag("--exclude", glob.into());
        }
        argv.extend(self.remote.filter(|remote| remote.route.no_root).map(|_| "--no-root".into()));
        argv.extend(fix.keeps_others.then(|| "--keep-others".into()));
        match &fix.target {
            FixTarget::Contract => {}
            FixTarget::Path(path) => argv.push(path.as_os_str().into()),
            FixTarget::Databases(path) => argv.extend(["--sqlite".into(), path.as_os_str().into()]),
        }
        argv
    }
}
