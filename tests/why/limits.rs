//! Floods, strange paths and processes that die or hide.

use crate::shell::*;
use crate::tracing::*;

/// With the peak memory of boxhome, its tracer and the command, in kB.
#[track_caller]
fn measured(program: &str) -> (Report, u64) {
    let found = reported(&as_agent(&format!("command time -f %M -o peak {WHY} -- {}", python(program))), 0);
    (found, agent("cat peak").parse().unwrap())
}

#[test]
fn many_denials_are_counted_and_hide_no_other_cause() {
    in_box_with(&["time"], || {
        sh("mkdir $H/{flood,other}");
        let (found, peak) =
            measured("for n in range(30000): tried(os.mkdir, f'flood/{n}')\ntried(os.mkdir, 'other/x')");
        assert_eq!(found.finding("wrong-owner", "~/flood").0["refused"]["count"], 30000);
        assert_eq!((found.errors().len(), peak < 32_000), (2, true), "{peak} kB");
    });
}

#[test]
fn past_the_limit_of_causes_the_one_that_ends_the_command_is_kept() {
    in_box_with(&["time"], || {
        agent("mkdir {1..400}");
        sh("mkdir $H/{1..400}/theirs $H/last");
        let program = "for n in range(1, 401): tried(os.mkdir, f'{n}/theirs/x')\nos.system('mkdir last/x')";
        let (found, peak) = measured(program);
        Finding(&found.findings()[0]).has("blocker", "~/last");
        found.finding("not-traced", "~").says(&["201 refusals are left out"]);
        assert_eq!((found.errors().len(), peak < 32_000), (200, true), "{peak} kB");
    });
}

#[test]
fn a_path_of_any_bytes_and_length() {
    in_box_with(&["time"], || {
        sh(r"mkdir $H/$'\e[2J\n\xff'");
        let script = r"mkdir $'\e[2J\n\xff/new' 2>&-";
        let found = why(script, 1);
        assert_eq!(found.findings()[0]["blocker_base64"], "L2hvbWUvYWdlbnQvG1sySgr/");
        let shown = run(&as_agent(&format!("boxhome why -- bash -c {}", quoted(script)))).err;
        assert!(shown.contains(r"\x1b[2J\n\xff") && !shown.contains('\x1b'), "{shown}");

        let program = r"import ctypes; libc = ctypes.CDLL(None)
for address in (0, 1, -1): libc.mkdir(ctypes.c_void_p(address), 0)
tried(os.mkdir, '/srv/' + 'x' * 5000)
os.makedirs(deep := b'/'.join([b'\x01' * 250] * 14)); os.chdir(deep)
for n in range(300): os.makedirs(f'{n}/shut', 0o555); tried(os.mkdir, f'{n}/shut/x')
for _ in range(5): os.mkdir('y' * 250); os.chdir('y' * 250)
os.chmod('.', 0o555); tried(os.mkdir, 'x')";
        let (found, peak) = measured(program);
        assert!(found.errors()[0].starts_with("mode-denies") && peak < 32_000, "{peak} kB");
        assert!(found.0.to_string().contains("longer than the kernel will tell"));
    });
}

#[test]
fn processes_that_are_killed_in_the_middle_of_a_call() {
    in_box(|| {
        let program = "import threading, time
os.mkfifo('fifo')
def forever():
 while True: tried(os.mkdir, '/srv/x')
for turn in range(60):
 if not (pid := os.fork()):
  threading.Thread(target=forever).start(); open('fifo') if turn % 2 else forever()
 time.sleep(turn / 5000); os.kill(pid, 9); os.waitpid(pid, 0)
tried(os.mkdir, '/srv/x')";
        assert_eq!(why(&python(program), 0).all(), ["wrong-owner /srv"]);
    });
}

#[test]
fn a_process_that_closes_itself_to_debuggers() {
    in_box(|| {
        sh("mkdir $H/theirs");
        let closed = |path| python(&format!("import ctypes; ctypes.CDLL(None).prctl(4, 0); os.mkdir('{path}')"));
        why(&closed("/home/agent/theirs/x"), 1).only_error("wrong-owner", "~/theirs");
        why(&closed("theirs/x"), 1).finding("not-traced", "~").says(&["python3 was refused (mkdir: EACCES)"]);
        sh("install -m 711 /bin/sh /srv/unreadable");
        is_quiet("PATH=/root/bin:$PATH /srv/unreadable -c 'exec true'");
    });
}

#[test]
fn a_filesystem_that_the_command_serves_itself_does_not_hang_the_tracer() {
    in_box_with(&["bindfs"], || {
        sh("mkdir /srv/{real,own,other}; bindfs --chmod-deny /srv/real /srv/other; touch /srv/real/file");
        let own = "bindfs --chmod-deny real own; chmod 600 own/file; umount own";
        reported(&format!("{WHY} -- sh -c '{own}'"), 0).finding("not-traced", "/srv").says(&["FUSE"]);
        reported(&format!("{WHY} -- chmod 600 other/file"), 1).only_error("unsupported-operation", "/srv/other");
    });
}
