//! A mounted socket or device is the host's: no command changes it, and every remedy advises its group.

use crate::shell::*;

/// Makes a socket that no one listens on, for root and the group `engine`, which the agent is not in.
fn make_socket(path: &str) {
    sh(&format!(
        "grep -q engine /etc/group || echo engine:x:950: >> /etc/group
        python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' {path}
        chgrp engine {path}; chmod 660 {path}"
    ));
}

#[test]
fn a_mounted_socket_device_or_fifo_is_left_wherever_it_is_and_however_it_is_named() {
    in_box(|| {
        sh("mkdir /srv/host");
        make_socket("/srv/host/socket");
        sh("cd /srv/host; mknod -m 660 device c 1 3; mkfifo -m 660 fifo; chgrp engine device fifo");
        let before = stamps("/srv/host");
        for name in ["socket", "device", "fifo"] {
            for directory in ["/run", "/tmp", HOME] {
                let path = format!("{directory}/{name}");
                sh(&format!("touch {path}; mount --bind /srv/host/{name} {path}"));
                let advice = ["group engine", "--group-add 950"];
                report(&format!("{DOCTOR} {path}"), 1).only_error("wrong-owner", &path).has_no_command().says(&advice);
                report(&format!("{FIX} {path}"), 1).finding("skipped-mount", &path).has_no_command().says(&advice);
                sh(&format!("echo 'writable = [\"{path}\"]' > /etc/boxhome.toml"));
                report(FIX, 1).finding("skipped-mount", &path).says(&advice);
                sh("boxhome init --user agent -- true; rm /etc/boxhome.toml");
            }
            report(FIX, 0).finding("skipped-mount", &format!("~/{name}")).says(&["group engine"]);
        }
        assert_eq!(stamps("/srv/host"), before);

        sh("sed -i 's/^engine:.*/&agent/' /etc/group");
        report(&format!("{DOCTOR} /run/socket /run/device /run/fifo"), 0);
    });
}

#[test]
fn a_socket_in_a_mounted_directory_is_left_and_one_of_the_home_is_taken() {
    in_box(|| {
        sh("mkdir /srv/host /run/host $H/.codex $H/own");
        make_socket("/srv/host/socket");
        make_socket("$H/own/socket");
        sh("mount --bind /srv/host /run/host; mount --bind /srv/host $H/.codex");
        for (operand, socket) in [("/run/host", "/run/host/socket"), ("", "~/.codex/socket")] {
            report(&format!("{FIX} {operand}"), 0).finding("skipped-privileged", socket).says(&["group engine"]);
        }
        report(&format!("{DOCTOR} /run/host/socket"), 1).only_error("wrong-owner", "/run/host/socket").has_no_command();
        report(&format!("{FIX} /run/host/socket"), 1);
        assert_eq!((owner("/srv/host/socket"), owner("~/own/socket")), (0, AGENT));

        sh("umount $H/.codex; mount -t tmpfs -o mode=755 volume $H/.codex");
        make_socket("$H/.codex/socket");
        assert_eq!((report(FIX, 0).all(), owner("~/.codex/socket")), (vec![], AGENT));
    });
}

#[test]
fn no_remedy_changes_the_mode_of_a_mounted_socket() {
    in_box_with(&["setfacl"], || {
        make_socket("/srv/socket");
        sh("touch /run/socket; mount --bind /srv/socket /run/socket");
        for (setup, code) in [
            ("chgrp root /srv/socket", "wrong-owner"),
            ("setfacl -m u:agent:rw /srv/socket; chmod g-w /srv/socket", "acl-denies"),
            ("setfacl -b /srv/socket; chown agent /srv/socket; chmod 400 /srv/socket", "mode-denies"),
        ] {
            sh(setup);
            let before = stamps("/srv/socket");
            let found = report(&format!("{DOCTOR} /run/socket"), 1);
            found.only_error(code, "/run/socket").has_no_command().says(&["leave its owner and mode", "group"]);
            report(&format!("{FIX} /run/socket"), 1);
            assert_eq!(stamps("/srv/socket"), before);
        }
    });
}

#[test]
fn why_advises_the_group_of_a_mounted_socket() {
    in_box(|| {
        make_socket("/srv/socket");
        sh("touch $H/socket; mount --bind /srv/socket $H/socket");
        let connect = "import socket; socket.socket(socket.AF_UNIX).connect('/home/agent/socket')";
        let why = format!("boxhome why --json --user agent -- python3 -c {}", quoted(connect));
        for (group, advice) in [("engine", "--group-add 950"), ("root", "group other than root's")] {
            sh(&format!("chgrp {group} /srv/socket"));
            report(&why, 1).only_error("wrong-owner", "~/socket").has_no_command().says(&[advice]);
        }
    });
}
