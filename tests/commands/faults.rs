//! Each command is killed, starved or cut off at many points. Nothing is lost, and a second run finishes.
//!
//! The short form takes a few points of each kind, evenly spread. A long form takes as many again for each 2,000 rounds.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::boxed::rounds;
use crate::scenes::*;
use crate::shell::*;

/// The calls that change something.
const CHANGES: &str = "/^(mkdir|rename|link|symlink|unlink|f?chown|f?chmod|p?write|utime|ftruncate|fsync|setres)";
const TAKES_ROOM: &str = "/^(mkdir|rename|link|symlink|p?write|fsync)";

fn some_of<T>(points: Vec<T>, count: usize) -> impl Iterator<Item = T> {
    assert!(!points.is_empty());
    let step = points.len().div_ceil(count * rounds().map_or(1, |rounds| rounds.div_ceil(2000)));
    points.into_iter().skip(step / 2).step_by(step)
}

/// With /home and /etc on one small filesystem.
fn on_a_disk(scene: &Scene, test: impl FnOnce(&Scene)) {
    in_box_with(&["strace"], || {
        set_stage();
        sh("mkdir disk; mount -t tmpfs -o size=8m disk disk; mkdir disk/{home,etc}; cp accounts/* disk/etc
            mount --bind disk/home /home; mount --bind disk/etc /etc");
        test(scene);
    });
}

impl Scene {
    /// `fault` is what stands before the command, and `cure` ends it.
    fn survives(&self, fault: &str, cure: &str) {
        let Self { command, is_safe, is_done, .. } = self;
        sh(&format!(
            "{}
            status=0; {fault} {command} &> /tmp/said || status=$?; {cure}
            said=$(< /tmp/said); [[ $said != *panicked* ]]; ({is_safe})
            if ((status == 0)) && [[ $said != *warning* ]]; then ({is_done}); fi
            {}",
            self.opening(),
            self.finishing("")
        ));
        io::stderr().write_all(format!("survived: {fault} {command}\n").as_bytes()).unwrap();
    }

    /// strace counts each call in each thread, and does `what` at one turn of it.
    fn survives_injected(&self, calls: &str, what: &str, count: usize) {
        let strace = format!("strace -f -qq -o /tmp/calls -e signal=none -e 'trace={calls}'");
        let trace = sh(&format!("{}\n{strace} {} &> /tmp/said || true; cat /tmp/calls", self.opening(), self.command));
        let (mut turns, mut points) = (HashMap::new(), Vec::new());
        for (thread, rest) in trace.lines().filter_map(|line| line.split_once(' ')) {
            let Some((call, _)) = rest.trim().split_once('(').filter(|(call, _)| !call.contains(' ')) else { continue };
            let point = (call, *turns.entry((thread, call)).and_modify(|turn| *turn += 1).or_insert(1));
            if !points.contains(&point) {
                points.push(point);
            }
        }
        for (call, turn) in some_of(points, count) {
            self.survives(
                &format!("strace -f -qq -o /dev/null -e trace={call} -e inject={call}:{what}:when={turn}"),
                ":",
            );
        }
    }

    fn survives_a_full_disk(&self) {
        let leave = |option: &str, used: &str, more: u32, unit: u32| {
            let fault =
                format!("mount -o remount,{option}=$(((($(stat -f -c '{used}' /home)) + {more}) * {unit})) /srv/disk;");
            self.survives(&fault, "mount -o remount,size=8m,nr_inodes=9999 /srv/disk");
        };
        some_of(vec![0, 1, 2, 3, 4, 40, 80], 1).for_each(|pages| leave("size", "%b - %f", pages, 4096));
        some_of(vec![0, 1, 2, 3, 4, 5, 6], 1).for_each(|inodes| leave("nr_inodes", "%c - %d", inodes, 1));
    }

    fn survives_all(&self) {
        self.survives_injected(CHANGES, "signal=KILL", 6);
        self.survives_injected("openat", "error=EMFILE", 2);
        self.survives_a_full_disk();
        some_of((4..=28).collect(), 1).for_each(|limit: u32| self.survives(&format!("prlimit --nofile={limit}"), ":"));
        // `exec` writes nothing.
        if self.command != EXEC_BY_UID.command {
            self.survives_injected(TAKES_ROOM, "error=ENOSPC", 1);
        }
    }
}

macro_rules! survive_all {
    ($($name:ident: $scene:expr,)*) => {$(
        #[test]
        fn $name() {
            on_a_disk(&$scene, Scene::survives_all);
        }
    )*};
}

survive_all! {
    doctor: DOCTOR_PROBES,
    fix: FIX_HOME,
    cp: CP_OVER_OLD,
    cp_where_only_root_can: CP_WHERE_ONLY_ROOT_CAN,
    unpack: UNPACK_OVER_OLD,
    pack: PACK_OVER_OLD,
    init_with_new_ids: INIT_NEW_IDS,
    init_with_a_new_account: INIT_NEW_ACCOUNT,
    exec: EXEC_BY_UID,
    daemon_enable: DAEMON_ENABLE,
    daemon_disable: DAEMON_DISABLE,
    daemon_restore: DAEMON_RESTORE,
}

#[test]
fn a_kill_just_after_root_has_made_a_directory_leaves_none_of_roots_in_the_way() {
    on_a_disk(&CP_WHERE_ONLY_ROOT_CAN, |copy| {
        copy.survives_injected("/^f?chown", "signal=KILL", 9);
        INIT_NEW_ACCOUNT.survives_injected("/^(f?chmod|fchownat)", "signal=KILL", 9);
    });
}

#[test]
fn a_kill_at_any_rename_loses_no_setting_of_the_daemon_and_leaves_no_temporary_file() {
    on_a_disk(&PACK_OVER_OLD, |pack| {
        for scene in [pack, &DAEMON_DISABLE, &DAEMON_RESTORE] {
            scene.survives_injected("/^rename", "signal=KILL", 9);
        }
    });
}

#[test]
fn root_changes_nothing_if_it_lacked_a_descriptor_to_see_what_is_off_limits() {
    on_a_disk(&FIX_HOME, |fix| {
        for path in ["policy", "boxhome.toml", "/etc/subuid"] {
            let strace = format!("strace -qq -o /dev/null -P {path} -e inject=openat:error=ENFILE:when=1");
            fix.survives(&strace, "grep -q 'Too many open files' /tmp/said; none $H/a -user agent");
        }
        let strace = "strace -qq -o /dev/null -P /etc/passwd -e inject=openat:error=ENFILE";
        EXEC_BY_UID.survives(strace, "test ! -e /tmp/ran");
    });
}

#[test]
fn a_worker_that_cannot_be_sent_its_job_is_not_waited_for() {
    on_a_disk(&DOCTOR_PROBES, |doctor| {
        doctor.survives("timeout 20 strace -qq -o /dev/null -e inject=write:error=ENOMEM:when=1", "test $status = 1");
    });
}

#[test]
fn what_could_not_be_looked_at_for_deletion_is_an_error() {
    on_a_disk(&CP_OVER_OLD, |copy| {
        copy.survives("strace -f -qq -o /dev/null -P extra -e inject=openat:error=ENFILE", "test $status = 1");
    });
}

#[test]
fn a_home_that_could_not_be_looked_for_is_a_warning() {
    on_a_disk(&INIT_NEW_ACCOUNT, |boot| {
        boot.survives(
            "strace -qq -o /dev/null -P far -e inject=openat:error=ENFILE",
            "grep -q 'cannot make' /tmp/said",
        );
    });
}

#[test]
fn a_drop_that_only_seems_to_succeed_starts_nothing() {
    on_a_disk(&EXEC_BY_UID, |exec| {
        for scene in [exec, &INIT_NEW_IDS] {
            for call in ["setgroups", "setresgid", "setresuid"] {
                scene.survives(&format!("strace -qq -o /dev/null -e inject={call}:retval=0"), "test ! -e /tmp/ran");
            }
        }
    });
}

/// The box is this very one. Its client passes on only so many bytes in each direction.
#[test]
fn a_stream_that_is_cut_in_either_direction() {
    let up = Scene { command: "boxhome cp --rsh cut-off --user agent --delete /srv/src/. cmd:box:$H/w", ..CP_OVER_OLD };
    let down = Scene {
        prepare: "old_copy; chown -R root $H/w",
        command: "boxhome cp --rsh cut-off --user agent --delete cmd:box:/srv/src/. $H/w",
        is_done: "is_copy $H/w root",
        ..CP_OVER_OLD
    };
    let fix = Scene { command: "boxhome fix --rsh cut-off --user agent --box cmd:box", ..FIX_HOME };
    let pack = Scene {
        command: "boxhome pack --rsh cut-off --user agent cmd:box:/srv/src -o /home/out/a.tar",
        ..PACK_OVER_OLD
    };
    on_a_disk(&up, |up| {
        let client = r#"#!/bin/bash
            shift; exec 3<&0 4>&2 2> /dev/null
            exec stdbuf -o0 head -c ${DOWN-1G} < <(exec "$@" 2>&4 < <(exec stdbuf -o0 head -c ${UP-1G} <&3 4>&-))"#;
        sh(&format!(
            "echo {} > /opt/bin/cut-off; chmod +x /opt/bin/cut-off; cp /opt/bin/boxhome /usr/local/bin",
            quoted(client)
        ));
        use_small_helper();
        for scene in [up, &down, &fix, &pack] {
            for way in ["UP", "DOWN"] {
                let cuts: Vec<_> = (0..47).map(|step| 1.32f64.powi(step) as u32).skip(8).collect();
                for cut in some_of(cuts, 2) {
                    scene.survives(&format!("{way}={cut}"), "while pgrep -r R,S,D -x boxhome; do sleep 0.01; done");
                }
            }
        }
    });
}
