//! From a cure to a command line that runs as it stands for this caller.

use std::cell::OnceCell;
use std::ffi::OsString;

use super::program;
use super::session::Session;
use crate::model::fault::{Advice, Cure, Fault, Fix, Target};
use crate::model::name::{AbsPath, quote};
use crate::model::report::{Finding, Remedy};
use crate::model::text::rwx;
use crate::tree::globs::anchored_at;

pub struct Addressee<'a> {
    session: &'a Session<'a>,
    /// How to call boxhome, without and with sudo.
    program: [OnceCell<OsString>; 2],
}

impl<'a> Addressee<'a> {
    pub fn new(session: &'a Session<'a>) -> Self {
        Self { session, program: Default::default() }
    }

    pub fn finding(&self, fault: &Fault) -> Finding {
        Finding {
            code: fault.code,
            severity: fault.severity,
            path: fault.path.to_path_buf(),
            physical_path: fault.physical.to_path_buf(),
            blocker: fault.blocker.to_path_buf(),
            remedy: self.remedy(&fault.advice),
            what: fault.what.clone(),
            why: fault.why.clone(),
            drawing: fault.drawing.clone(),
        }
    }

    fn remedy(&self, advice: &Advice) -> Remedy {
        let needs_sudo = advice.needs_root && !self.session.caller.uid.is_root();
        let argv = advice.cure.as_ref().and_then(|cure| self.argv(cure, needs_sudo));
        let command: Option<Vec<_>> =
            argv.map(|argv| needs_sudo.then(|| "sudo".into()).into_iter().chain(argv).collect());
        let is_fix = matches!(advice.cure, Some(Cure::Fix(_)));
        let condition = match &command {
            // No sandbox lets sudo work.
            Some(_) if needs_sudo && self.session.confinement.sandbox.is_some() => Some("from outside this sandbox"),
            Some(_) if needs_sudo && is_fix && !program::is_fit_for_sudo(self.session) => Some(
                "once root has installed a boxhome of its own in /usr/local/bin, since this one is the user's to \
                 change",
            ),
            _ => None,
        };
        match (command, condition) {
            (Some(argv), Some(condition)) => {
                let line = argv.iter().map(quote).collect::<Vec<_>>().join(" ");
                Remedy { text: format!("{}, {condition}: `{line}`", advice.text), command: None, needs_root: true }
            }
            (command, _) => Remedy { text: advice.text.clone(), command, needs_root: advice.needs_root },
        }
    }

    fn argv(&self, cure: &Cure, needs_sudo: bool) -> Option<Vec<OsString>> {
        let ids = &self.session.loaded.contract.user.ids;
        let on = |words: &[&str], path: &AbsPath| {
            Some(words.iter().map(OsString::from).chain([path.as_os_str().into()]).collect())
        };
        match cure {
            Cure::Fix(fix) => Some(self.fix(fix, needs_sudo)),
            Cure::Create(path) => on(&["install", "-d", "-o", &ids.uid.to_string(), "-g", &ids.gid.to_string()], path),
            Cure::ShareTemporary(path) => on(&["install", "-d", "-m", "1777"], path),
            Cure::RaiseMask(path, bits) => {
                // The group's bits are the mask, so this needs no setfacl in the box.
                on(&["chmod", &format!("g+{}", rwx(*bits).replace('-', ""))], path)
            }
            Cure::ClearFlags(path) => on(&["chattr", "-ia"], path),
            // Run by root it would make root trust the hooks of a repository that the user can write.
            Cure::TrustRepository(_) if self.session.caller.uid != ids.uid => None,
            Cure::TrustRepository(path) => on(&["git", "config", "--global", "--add", "safe.directory"], path),
        }
    }

    fn fix(&self, fix: &Fix, needs_sudo: bool) -> Vec<OsString> {
        let (options, loaded) = (self.session.options, &self.session.loaded);
        let user = &loaded.contract.user;
        let program =
            self.program[usize::from(needs_sudo)].get_or_init(|| program::for_remedy(self.session, needs_sudo));
        let mut argv = vec![program.clone(), "fix".into()];
        let mut flag = |name: &str, value: OsString| match value.as_encoded_bytes().starts_with(b"-") {
            true => argv.push([name.into(), value].into_iter().collect::<Vec<OsString>>().join("=".as_ref())),
            false => argv.extend([name.into(), value]),
        };
        let named = options.user.clone().filter(|spec| spec.contains(':'));
        flag("--user", named.unwrap_or_else(|| user.spec()).into());
        if let Some(file) = &loaded.file_for_root {
            flag("--config", file.as_os_str().into());
        }
        for profile in fix.profile.iter().chain(options.profiles.iter().filter(|_| fix.target == Target::Contract)) {
            flag("--profile", profile.into());
        }
        for glob in
            fix.glob_base.as_ref().map_or_else(|| options.exclude.clone(), |base| anchored_at(&options.exclude, base))
        {
            flag("--exclude", glob.into());
        }
        argv.extend(fix.keeps_others.then(|| "--keep-others".into()));
        match &fix.target {
            Target::Contract => {}
            Target::Path(path) => argv.push(path.as_os_str().into()),
            Target::Databases(path) => argv.extend(["--sqlite".into(), path.as_os_str().into()]),
        }
        argv
    }
}
