//! What `doctor` takes from how it was started: the project, the sockets, and operands that are missing.

use std::os::unix::net::UnixListener;

use crate::shell::*;

#[test]
fn a_bare_doctor_checks_the_project_and_only_its_remedy_repairs_it() {
    in_box(|| {
        sh("mkdir -p /srv/app/{src,.git}; chown -R agent: /srv/app; mkdir /srv/app/.git/objects");
        let check = format!("cd /srv/app/src; {DOCTOR}");
        report(&format!("{check} --profile git"), 0);
        sh(&format!("cd /srv/app; {FIX}"));
        let found = report(&check, 1);
        let error = found.only_error("wrong-owner", "/srv/app/.git/objects");
        assert!(error.command().ends_with("'/srv/app/.git/objects'"));
        error.is_cured_for(&check);
    });
}

#[test]
fn homes_shared_and_system_directories_are_no_projects() {
    in_box(|| {
        sh("mkdir -p /srv/shared/roots /srv/plain /usr/local/lib/tool; chmod 1777 /srv/shared
            mkdir -p {/srv,/srv/shared,/home,$H,/root/app,/home/node/app,/usr/local/lib/tool}/.git");
        let dirs = "/ /srv/plain /srv/shared/roots /home $H /root/app /home/node/app /usr/local/lib/tool /etc/ssl";
        for dir in dirs.split(' ') {
            report(&format!("cd {dir} && {DOCTOR}"), 0);
        }
        sh("touch /srv/plain/package.json");
        report(&format!("cd /srv/plain; {DOCTOR}"), 1).only_error("wrong-owner", "/srv/plain");
        sh("mount --bind -o ro /srv/plain /srv/plain");
        report(&format!("cd /srv/plain; {DOCTOR}"), 0).finding("read-only-mount", "/srv/plain");
    });
}

#[test]
fn a_socket_that_a_variable_names_gets_a_group_and_never_a_chown() {
    in_box(|| {
        sh("mkdir -m 700 /tmp/login");
        let _servers = ["/run/engine.sock", "/tmp/login/agent"].map(|path| UnixListener::bind(path).unwrap());
        sh("chgrp node /run/engine.sock; chmod 660 /run/engine.sock");
        let check = format!("DOCKER_HOST=unix:///run/engine.sock SSH_AUTH_SOCK=/tmp/login/agent {DOCTOR}");
        report(&check, 1)
            .only_error("wrong-owner", "/run/engine.sock")
            .has_no_command()
            .says(&["DOCKER_HOST", "group"]);
        sh("chgrp tools /run/engine.sock");
        assert_eq!(report(&check, 0).all(), [""; 0]);
        let own = report("SSH_AUTH_SOCK=/tmp/login/agent as-agent boxhome doctor --json", 1);
        own.only_error("wrong-owner", "/tmp/login").has_no_command().says(&["SSH_AUTH_SOCK"]);
    });
}

#[test]
fn a_missing_operand_is_said_to_be_missing() {
    in_box(|| {
        report(&format!("{DOCTOR} $H/porject"), 0).finding("missing-folder", "~/porject").says(&["could be created"]);
        assert_eq!(report(&format!("{DOCTOR} /srv/porject"), 1).all(), ["wrong-owner /srv"]);
    });
}
