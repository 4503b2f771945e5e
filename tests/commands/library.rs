//! The library, called by root.

use boxhome::{Code, CpRequest, DoctorRequest, ErrorCode, FixRequest, PackRequest, Summary, UnpackRequest};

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

#[test]
fn it_packs_unpacks_and_copies_for_a_user_without_changing_its_callers_ids() {
    in_box(|| {
        sh("mkdir src; echo x > src/f; cp /opt/bin/boxhome /usr/local/bin");
        let (mut pack, mut unpack, mut cp) = (PackRequest::default(), UnpackRequest::default(), CpRequest::default());
        (pack.folder, pack.archive) = ("src".into(), "a.tar.zst".into());
        (unpack.archive, unpack.folder) = ("a.tar.zst".into(), "unpacked".into());
        (cp.sources, cp.destination, cp.options.user) = (vec!["unpacked".into()], "copy".into(), Some("agent".into()));
        for report in [boxhome::pack(&pack), boxhome::unpack(&unpack), boxhome::cp(&cp)] {
            assert!(report.ok && matches!(report.summary, Summary::Copy { files: 1, bytes: 2, .. }), "{report:?}");
        }
        assert_eq!((owner("unpacked/f"), owner("copy/f")), (0, AGENT));
        assert!(rustix::process::geteuid().is_root() && !rustix::thread::no_new_privs().unwrap());
        pack.archive = "-".into();
        assert_eq!(boxhome::pack(&pack).error.unwrap().code, ErrorCode::Usage, "the library prints nothing");
    });
}
