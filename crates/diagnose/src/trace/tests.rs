//! Tests of the tracer's decisions. The test process stands in for the tracee, so nothing is traced.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use boxhome_fs::{AbsPath, Account, Accounts, ForeignRoot, Handle, LiveView, MountId, Uid};
use boxhome_privileged::contract::Contract;
use boxhome_privileged::identity;
use rustix::process::{Pid, getpid};

use super::call_path::{CallPath, RawPath};
use super::evidence::{Evidence, EvidenceCollector};
use super::pending_denials::{Impact, PendingDenials};
use super::relevance::{self, Relevance};
use super::sampling::{DenialSampler, SampleKey};
use super::syscalls::{self, FileArg, TracedCall};
use super::tracee::Tracee;
use super::{TraceJob, TraceResult, TracedFault, not_traced, tracer_process};
use crate::checks::observed::FileAction::{self, *};

const CREATE: FileAction = Write { creates: true, reads: false };

fn path(text: &str) -> AbsPath {
    AbsPath::root().join(text)
}

fn this_process() -> Tracee {
    Tracee::new(getpid(), |_| None)
}

/// Makes the evidence for a write that was denied in a named scratch directory.
type Deny<'a> = dyn FnMut(&str, Relevance) -> Rc<Evidence<'a>> + 'a;

fn with_denials(test: impl for<'a> FnOnce(&mut Deny<'a>)) {
    let scratch = tempfile::tempdir().unwrap();
    let top = AbsPath::new(scratch.path().canonicalize().unwrap()).unwrap();
    // The contract is resolved in the scratch directory, so that the machine's own files play no part.
    let root = Arc::new(Handle::from_file(&File::open(&top).unwrap(), MountId(0)).unwrap());
    let view = LiveView::of_process(ForeignRoot { root, mounts: Vec::new(), blocked_mounts: Vec::new() });
    let contract =
        Contract::empty(Account { name: None, home: None, ids: identity::current() }, Vec::new(), path("tmp"));
    let job =
        TraceJob { command: vec![], ids: None, contract, config: None, profiles: vec![], landlock: false, all: false };
    let accounts = Accounts::load(|_| None);
    let mut collector = EvidenceCollector::new(&job, &view, &accounts);
    test(&mut move |dir, relevance| {
        fs::create_dir_all(top.join(dir)).unwrap();
        let (call, target) =
            (syscalls::file_call("open", CREATE, FileArg::Fd(0)), CallPath::new(top.join(dir), "x".into()));
        let evidence = collector.collect(&this_process(), &call, libc::EACCES, &target, None).unwrap().unwrap();
        Rc::new(Evidence { relevance, ..evidence })
    });
}

/// Returns the impacts of denied writes to `/app/NAME`, after `react` has reported what the process did next.
fn impacts(denials: &[(&str, Relevance)], react: impl FnOnce(&mut PendingDenials, Pid)) -> Vec<Impact> {
    let mut impacts = Vec::new();
    with_denials(|deny| {
        let mut pending = PendingDenials::default();
        for &(name, relevance) in denials {
            assert!(pending.add(getpid(), path("app").join(name), deny(name, relevance)).is_empty());
        }
        react(&mut pending, getpid());
        impacts.extend(pending.take_all().iter().map(|denial| denial.impact(false)));
    });
    impacts
}

#[test]
fn without_a_reaction_only_losses_and_needs_are_reported() {
    use Relevance::*;
    let denials = [Harmless, Lookup, Doubtful, ForeignLoss, Loss, Needed].map(|relevance| ("log", relevance));
    let expected =
        [Impact::Harmless, Impact::Harmless, Impact::Harmless, Impact::SilentForeign, Impact::Silent, Impact::Needed];
    assert_eq!(impacts(&denials, |_, _| {}), expected);
}

#[test]
fn a_later_success_makes_a_loss_harmless() {
    for (action, succeeded, impact) in [
        (Rename, "/app/log", Impact::Harmless),
        (CREATE, "/elsewhere/log", Impact::Harmless),
        (Read, "/app/log", Impact::Harmless),
        (CREATE, "/app/other", Impact::Silent),
        (Stat, "/app/log", Impact::Silent),
    ] {
        let react = |pending: &mut PendingDenials, pid| pending.on_success(pid, action, || Some(path(succeeded)));
        assert_eq!(impacts(&[("log", Relevance::Loss)], react), [impact], "{action:?} of {succeeded}");
    }
}

#[test]
fn an_error_message_blames_the_file_that_it_names_or_else_the_latest() {
    use Impact::{Decisive, Silent};
    for (message, is_muted, expected) in [
        ("cannot open first: Permission denied", false, [Decisive, Silent]),
        ("EACCES", false, [Silent, Decisive]),
        ("working on first", false, [Silent, Silent]),
        ("cannot open first: Permission denied", true, [Silent, Silent]),
    ] {
        let react = |pending: &mut PendingDenials, pid| pending.on_stderr(pid, message.as_bytes(), || is_muted);
        assert_eq!(impacts(&[("first", Relevance::Loss), ("second", Relevance::Loss)], react), expected, "{message}");
    }
}

#[test]
fn a_failure_is_blamed_on_a_denial_only_if_it_follows_soon() {
    for (calls_between, impact) in [(3, Impact::Decisive), (100, Impact::Harmless)] {
        let react = |pending: &mut PendingDenials, pid| {
            (0..calls_between).for_each(|_| pending.on_success(pid, Stat, || None));
            pending.on_stderr(pid, b"giving up", || false);
            pending.on_exit(pid, true);
        };
        assert_eq!(impacts(&[("log", Relevance::Doubtful)], react), [impact]);
    }
}

#[test]
fn a_long_series_is_sampled_until_another_cause_turns_up() {
    with_denials(|deny| {
        let (mut sampler, evidence) = (DenialSampler::default(), deny("one", Relevance::Loss));
        let (key, denied) = (SampleKey::of(getpid(), CREATE, libc::EACCES, &path("app/0")), path("app/new"));
        for index in 0..100 {
            assert!(sampler.reuse_evidence(key, &denied).is_none());
            sampler.record(key, &path(&format!("app/{index}")), &evidence);
        }
        assert_eq!((0..1000).filter(|_| sampler.reuse_evidence(key, &denied).is_none()).count(), 10);
        assert!(sampler.reuse_evidence(key, &path("elsewhere/new")).is_none());
        sampler.record(key, &denied, &deny("two", Relevance::Loss));
        assert!(sampler.reuse_evidence(key, &denied).is_none());
    });
}

#[test]
fn some_paths_decide_their_own_relevance() {
    for (name, expected) in [
        ("/proc/1/environ", Some(Relevance::Harmless)),
        ("/usr/lib/python3/__pycache__/os.pyc", Some(Relevance::Harmless)),
        ("/repo/.git/index.lock", Some(Relevance::Doubtful)),
        ("/etc/shadow", Some(Relevance::Doubtful)),
        ("/processes", None),
        ("/repo/my-index.lock", None),
    ] {
        assert_eq!(relevance::of_path(&path(name)), expected, "{name}");
    }
}

#[test]
fn the_flags_of_open_decide_its_action() {
    for (flags, action, follows) in [
        (libc::O_RDONLY, Read, true),
        (libc::O_PATH | libc::O_NOFOLLOW, Stat, false),
        (libc::O_WRONLY | libc::O_CREAT, CREATE, true),
        (libc::O_RDONLY | libc::O_CREAT, Write { creates: true, reads: true }, true),
        (libc::O_RDWR, Write { creates: false, reads: true }, true),
    ] {
        let mut call = TracedCall { number: libc::SYS_openat, arguments: Default::default() };
        call.arguments[2] = flags as u64;
        let decoded = syscalls::decode(&this_process(), call).unwrap();
        assert_eq!((decoded.action, decoded.follows), (action, follows), "{flags:#o}");
    }
}

#[test]
fn only_leading_dots_are_resolved_without_the_file_tree() {
    for (rest, expected) in [("c", "/a/b/c"), ("./.././c", "/a/c"), ("../../../c", "/c"), ("c/../d", "/a/b/c/../d")] {
        assert_eq!(CallPath::new(path("a/b"), rest.into()).path.to_string(), expected);
    }
}

#[test]
fn paths_to_own_descriptors_are_recognized() {
    for (name, expected) in [
        ("/dev/fd/3", Some("fd/3")),
        ("/proc/self/fd/2", Some("fd/2")),
        ("/proc/thread-self/fd/10", Some("fd/10")),
        ("/proc/self/fd/3/below", None),
        ("/proc/1/fd/3", None),
        ("/dev/fd/x", None),
    ] {
        assert_eq!(RawPath::via_proc_self(Path::new(name)).as_ref().and_then(RawPath::descriptor), expected, "{name}");
    }
}

#[test]
fn a_result_arrives_whole_or_not_at_all() {
    let cause =
        |what: &str| TracedFault { user: Uid(7), fault: not_traced(what.into(), String::new(), ""), refused: None };
    let result = TraceResult { causes: vec![cause("first"), cause("second")], refusals: 3, ..TraceResult::default() };
    let (ours, theirs) = UnixStream::pair().unwrap();
    tracer_process::send_result(&theirs, &result).unwrap();
    let received = tracer_process::receive_result(&ours).unwrap();
    assert_eq!(Vec::from_iter(received.causes.iter().map(|cause| &*cause.fault.what)), ["first", "second"]);
    assert_eq!(received.refusals, 3);

    super::launcher::send(&theirs, &result).unwrap();
    drop(theirs);
    assert!(tracer_process::receive_result(&ours).is_err());
}
