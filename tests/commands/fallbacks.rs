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

#[test]
fn each_command_finishes_under_gvisor() {
    in_box_with(&["runsc"], || {
        set_stage();
        let scenes = ALL.map(|scene| format!("{}\n{}\necho done\n", scene.opening(), scene.finishing("")));
        let script = format!("{}\nmount -t tmpfs -o mode=755 t /home\n{}", sh("cat /run/exports"), scenes.concat());
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(&script))).matches("done").count(), ALL.len());
    });
}
