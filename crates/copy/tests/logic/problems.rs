//! How problems are merged and worded.

use std::io;

use boxhome_copy::{Problem, ProblemLog};
use boxhome_fs::Code;

use crate::support::abs;

#[test]
fn similar_warnings_become_one_fault() {
    let mut log = ProblemLog::default();
    for path in ["/a", "/b", "/c"] {
        log.add(Problem::Vanished, abs(path));
    }
    let faults = log.faults();
    assert!(faults.len() == 1 && !log.has_errors());
    assert_eq!(faults[0].what, "left out /a and 2 more");
}

#[test]
fn unsafe_entries_are_named_one_by_one_up_to_a_limit() {
    let mut log = ProblemLog::default();
    for number in 0..1000 {
        log.add(Problem::Unsafe("why".into()), abs(&format!("/{number}")));
    }
    let faults = log.faults();
    assert!(faults.len() == 20 && log.has_errors());
    assert_eq!(faults[19].what, "refused /19 and 980 more");
}

#[test]
fn the_advice_for_a_failed_write_follows_its_errno() {
    for (errno, code, advice) in [
        (libc::ENOSPC, Code::NoSpace, "free some space"),
        (libc::ENAMETOOLONG, Code::CopyFailed, "shorten the name"),
        (libc::EMFILE, Code::CopyFailed, "raise `ulimit -n`"),
        (libc::EACCES, Code::CopyFailed, "run `boxhome doctor`"),
    ] {
        let mut log = ProblemLog::default();
        log.add_at(Problem::WriteFailed(io::Error::from_raw_os_error(errno)), abs("/d/x"), abs("/d"));
        let fault = log.faults().remove(0);
        assert!(fault.advice.text.starts_with(advice), "{}", fault.advice.text);
        assert_eq!((fault.code, fault.path, fault.blocker), (code, abs("/d/x"), abs("/d")));
    }
}
