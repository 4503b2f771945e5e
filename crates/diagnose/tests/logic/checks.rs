//! The checks on a temporary tree, judged by the access model or by a prober with fixed answers.

use std::io;
use std::os::unix::fs::symlink;

use boxhome_diagnose::checks::request::{CheckDepth, CheckRequest, Diagnosis, ExtraChecks};
use boxhome_diagnose::checks::{check_contract, git_config};
use boxhome_diagnose::contract::Selection;
use boxhome_diagnose::prober::{Confinement, ProbeFailure, Prober};
use boxhome_fs::access::operation::Operation;
use boxhome_fs::{AbsPath, Code, Error, ErrorCode, GitSettings, LiveView};

use crate::fixture::Fixture;

/// Fails every `Create` with this errno, or allows everything.
struct FixedProber(Option<i32>);

impl Prober for FixedProber {
    fn probe(&self, operation: Operation, _: &AbsPath) -> Option<Vec<ProbeFailure>> {
        let errno = self.0.filter(|_| operation == Operation::Create);
        Some(Vec::from_iter(errno.map(|errno| ProbeFailure::new(operation, io::Error::from_raw_os_error(errno)))))
    }
}

fn operands(paths: &[&str]) -> Selection {
    Selection { paths: paths.iter().map(Into::into).collect(), ..Selection::default() }
}

fn run(fixture: &Fixture, contract: &str, paths: Selection, prober: Option<&dyn Prober>) -> Result<Diagnosis, Error> {
    let contract = fixture.load(&format!("profiles = []\n{contract}"), "HOME=@/home TMPDIR=@/home", paths)?.contract;
    let request = CheckRequest {
        contract,
        confinement: Confinement::default(),
        depth: CheckDepth::Full,
        extras: ExtraChecks::default(),
    };
    check_contract(&LiveView::new(), prober, &fixture.accounts, &request)
}

/// The code and the blocker of each fault. Whether /tmp is mounted noexec is left out.
fn faults(fixture: &Fixture, diagnosis: &Diagnosis) -> Vec<(Code, String)> {
    let faults = diagnosis.faults.iter().filter(|fault| fault.code != Code::NoexecMount);
    let relative = |path: &AbsPath| path.strip_prefix(&fixture.top).unwrap_or(path).display().to_string();
    faults.map(|fault| (fault.code, relative(&fault.blocker))).collect()
}

fn predict(fixture: &Fixture, contract: &str, paths: Selection) -> Vec<(Code, String)> {
    faults(fixture, &run(fixture, contract, paths, None).unwrap())
}

#[test]
fn the_blocker_of_a_path_is_found() {
    let fixture = Fixture::new();
    fixture.dir("home/closed", 0o755);
    fixture.file("home/file", 0o666, "");
    symlink("loop", fixture.top.join("home/loop")).unwrap();
    symlink("nothing/there", fixture.top.join("home/dangling")).unwrap();
    for (path, fault) in [
        ("home/new/dir", None),
        ("home/file", None),
        ("home/closed/new", Some((Code::WrongOwner, "home/closed"))),
        ("home/file/new", Some((Code::WrongType, "home/file"))),
        ("home/loop", Some((Code::SymlinkLoop, "home/loop"))),
        ("home/dangling", Some((Code::DanglingSymlink, "home/dangling"))),
    ] {
        let expected = Vec::from_iter(fault.map(|(code, blocker)| (code, blocker.into())));
        assert_eq!(predict(&fixture, "", operands(&[path])), expected, "{path}");
    }
}

#[test]
fn paths_with_one_blocker_share_a_fault() {
    let fixture = Fixture::new();
    fixture.dir("home/closed", 0o755);
    let paths = operands(&["home/closed/a", "home/closed/b"]);
    assert_eq!(predict(&fixture, "", paths), [(Code::WrongOwner, "home/closed".into())]);
}

#[test]
fn many_faults_in_one_directory_are_merged() {
    for (files, expected) in [(10, 10), (11, 1)] {
        let fixture = Fixture::new();
        for index in 0..files {
            fixture.file(&format!("home/{index}"), 0o644, "");
        }
        assert_eq!(predict(&fixture, "", operands(&["home"])).len(), expected);
    }
}

#[test]
fn an_ignored_fault_is_counted_and_an_excluded_one_is_not_found() {
    let fixture = Fixture::new();
    fixture.file("home/theirs", 0o644, "");
    let rule = "ignore = [{ code = 'wrong-owner', path = '~/theirs' }]";
    let ignored = run(&fixture, rule, operands(&["home"]), None).unwrap();
    assert_eq!((faults(&fixture, &ignored), ignored.ignored), (vec![], 1));
    let selection = Selection { exclude: vec!["theirs".into()], ..operands(&["home", "home/theirs"]) };
    let excluded = run(&fixture, "", selection, None).unwrap();
    assert_eq!((faults(&fixture, &excluded), excluded.ignored, excluded.checked), (vec![], 0, 1));
}

#[test]
fn the_prober_overrules_the_model() {
    let fixture = Fixture::new();
    fixture.dir("closed", 0o755);
    let allowed = run(&fixture, "", operands(&["closed"]), Some(&FixedProber(None))).unwrap();
    assert_eq!(faults(&fixture, &allowed), []);
    for (errno, code) in [
        (libc::EACCES, Code::SandboxDenies),
        (libc::ENOSPC, Code::NoSpace),
        (libc::EROFS, Code::ReadOnlyMount),
        (libc::EIO, Code::UnsupportedOperation),
    ] {
        let diagnosis = run(&fixture, "", operands(&["home"]), Some(&FixedProber(Some(errno)))).unwrap();
        let [fault] = &diagnosis.faults[..] else { panic!("{diagnosis:?}") };
        assert!(fault.code == code && fault.advice.action.is_none(), "{fault:?}");
    }
}

#[test]
fn running_out_of_descriptors_fails_the_run() {
    let result = run(&Fixture::new(), "", operands(&["home"]), Some(&FixedProber(Some(libc::EMFILE))));
    assert_eq!(result.unwrap_err().code, ErrorCode::Io);
}

#[test]
fn what_the_user_can_replace_is_reported() {
    let fixture = Fixture::new();
    fixture.dir("home/safe", 0o777);
    fixture.file("home/safe/key", 0o666, "");
    fixture.file("policy", 0o644, "");
    fixture.dir("bin", 0o777);
    fixture.file("bin/tool", 0o755, "");
    let found = predict(&fixture, "protected = ['policy/', '~/safe/key', 'absent']", Selection::default());
    let mut codes: Vec<_> = found.iter().map(|(code, _)| code.as_str()).collect();
    codes.sort();
    assert_eq!(codes, ["protected-writable", "replaceable-tool", "unreachable-tool", "writable-path-dir"]);
}

#[test]
fn a_worktree_whose_git_directory_is_missing_is_reported() {
    let fixture = Fixture::new();
    fixture.file("home/.git", 0o666, "gitdir: ../gone/.git/worktrees/a\n");
    assert_eq!(predict(&fixture, "", operands(&["home"])), [(Code::GitDanglingWorktree, "home/.git".into())]);
}

#[test]
fn safe_directory_follows_gits_rules() {
    let fixture = Fixture::new();
    let (home, worktree) = (fixture.top.join("home"), fixture.dir("home/repo", 0o755));
    fixture.file("more", 0o644, "[safe]\ndirectory = ~/repo");
    for (config, is_safe) in [
        ("[safe]\ndirectory = ~/repo", true),
        ("[safe]\ndirectory = *", true),
        ("[safe]\ndirectory = ~/*", true),
        ("[safe]\ndirectory = ~/re*", false),
        ("[safe]\ndirectory = ~/", false),
        ("[safe]\ndirectory = *\ndirectory =", false),
        ("[include]\npath = more", true),
        ("[include]\npath = more\n[safe]\ndirectory =", false),
        ("[include]\npath = config", false),
    ] {
        let settings = GitSettings { files: vec![fixture.file("config", 0o644, config)], ..GitSettings::default() };
        assert_eq!(
            git_config::is_safe_directory(&LiveView::new(), &settings, Some(&home), &worktree),
            is_safe,
            "{config}"
        );
    }
}
