//! Each command, on kernels that lack the newer calls.

use crate::boxed::RUNSC;
use crate::scenes::*;
use crate::shell::*;

const NEWER: &str = "openat2,statx,pidfd_open,pidfd_send_signal,close_range,renameat2,faccessat2,copy_file_range";

/// An old kernel says ENOSYS, and Docker's seccomp filter once said EPERM.
#[test]
fn each_command_finishes_without_openat2_statx_or_pidfd() {
    in_box_with(&["strace"], || {
        set_stage();
        // libc itself gives up where these two say EPERM.
        let filtered = NEWER.replace(",faccessat2", "");
        for prefix in [failing(&format!("{NEWER},clone3"), "ENOSYS"), failing(&filtered, "EPERM")] {
            for scene in ALL {
                sh(&format!("{}\n{}", scene.opening(), scene.finishing(&prefix)));
            }
        }
    });
}

/// It refuses the `statx` of GNU's ls, by which root learns who owns the box's boxhome.
#[test]
fn under_gvisor_root_runs_the_boxs_boxhome_unless_the_agent_owns_it() {
    in_box_with(&["runsc"], || {
        let script = "printf '#!/bin/sh\\nshift; exec \"$@\"\\n' > /opt/bin/here; chmod 755 /opt/bin/here
            ask() { boxhome doctor --rsh here --box cmd:x --user agent --helper /bin/false &> /dev/null; echo $?; }
            cp /opt/bin/boxhome /usr/local/bin; PATH=/usr/local/bin:$PATH; ask; chown agent /usr/local/bin; ask";
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(script))), "0\n1");
    });
}

#[test]
fn under_gvisor_a_mount_that_is_read_only_is_known_for_one() {
    in_box_with(&["runsc"], || {
        let doctor = format!("{RUNSC} sh -c 'mount -t tmpfs -o ro,mode=755 t /srv; {DOCTOR} /srv'");
        report(&doctor, 1).only_error("read-only-mount", "/srv");
    });
}

#[test]
fn each_command_finishes_under_gvisor() {
    in_box_with(&["runsc"], || {
        set_stage();
        let scenes = ALL.map(|scene| format!("{}\n{}\necho done\n", scene.opening(), scene.finishing("")));
        let script = format!("{}\nmount -t tmpfs -o mode=755 t /home\n{}", sh("cat /run/exports"), scenes.concat());
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(&script))).matches("done").count(), ALL.len());
    });
}
