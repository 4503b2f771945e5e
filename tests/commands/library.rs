//! The library, called by root.

use boxhome::{Code, DoctorRequest, ErrorCode, FixRequest, Summary};

use crate::shell::*;

#[test]
fn it_finds_and_repairs_without_changing_its_callers_ids() {
    in_box(|| {
        sh("mkdir $H/.codex; cp /opt/bin/boxhome /usr/local/bin");
        let (mut check, mut repair) = (DoctorRequest::default(), FixRequest::default());
        check.options.user = Some("agent".into());
        repair.options = check.options.clone();

        let found = boxhome::doctor(&check);
        assert_eq!((found.exit_status(), found.findings[0].code), (1, Code::WrongOwner));
        assert_eq!(found.findings[0].blocker.as_os_str(), "/home/agent/.codex");
        assert!(matches!(boxhome::fix(&repair).summary, Summary::Fix { changed: 1, .. }));
        assert!(boxhome::doctor(&check).ok);
        assert!(rustix::process::geteuid().is_root() && !rustix::thread::no_new_privs().unwrap());
    });
}

#[test]
fn root_starts_no_worker_that_the_user_could_have_replaced() {
    in_box(|| {
        sh("printf '#!/bin/sh\\ntouch /srv/ran\\n' > $H/boxhome; chmod 755 $H/boxhome");
        let mut check = DoctorRequest::default();
        check.options.user = Some("agent".into());
        for program in [None, Some(full("~/boxhome").into())] {
            check.options.program = program;
            assert_eq!(boxhome::doctor(&check).error.unwrap().code, ErrorCode::Refused);
        }
        assert_eq!(sh("ls /srv"), "");
    });
}
