//! Signals, terminals and job control.

use crate::shell::*;
use crate::tracing::*;

/// It names each signal that it gets, and ends at SIGTERM.
const LISTENER: &str = "import signal
all = [signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGABRT, signal.SIGTERM]
signal.pthread_sigmask(signal.SIG_BLOCK, all); print('ready', flush=True)
while (got := signal.sigwait(all)) != signal.SIGTERM: print(got.name, flush=True)";

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_boxhome_or_to_its_group() {
    in_box(|| {
        std::fs::write("/srv/listener.py", LISTENER).unwrap();
        let program = "import signal, subprocess, time
job = subprocess.Popen('boxhome why -- python3 /srv/listener.py'.split(), stdout=-1, text=True, start_new_session=True)
job.stdout.readline()
for send, number in [(os.kill, 2), (os.killpg, 2), (os.killpg, 10), (os.kill, 10), (os.kill, 1), (os.killpg, 6)]:
 send(job.pid, number); print(job.stdout.readline(), end=''); time.sleep(0.1)
job.terminate(); print(job.stdout.read(), job.wait())";
        assert_eq!(agent(&python(program)), "SIGINT\nSIGINT\nSIGUSR1\nSIGUSR1\nSIGHUP\nSIGABRT\n 0");
    });
}

#[test]
fn a_command_that_a_signal_ends_is_reported_on_and_boxhome_ends_the_same_way() {
    in_box(|| {
        let found = why("mkdir /srv/x; kill -TERM $PPID; exec sleep 20", 143);
        found.only_error("wrong-owner", "/srv");
        assert_eq!(found.0["summary"]["signal"], 15);
        let program = "import subprocess
print([subprocess.run(['boxhome', 'why', 'sh', '-c', f'kill -{n} $$']).returncode for n in (2, 9, 11, 13)])";
        assert_eq!(agent(&python(program)), "[-2, -9, -11, -13]");
    });
}

#[test]
fn a_process_that_stops_itself_stays_stopped_until_it_is_continued() {
    in_box(|| {
        let script = format!(
            "({}; sleep 0.2; echo first; kill -CONT $$) & kill -STOP $$; echo second",
            until("ps -o s= -p $(cat pid) | grep -qi t")
        );
        assert_eq!(
            agent(&format!("boxhome why -- bash -c {}", quoted(&format!("echo $$ > pid; {script}")))),
            "first\nsecond"
        );
    });
}

#[test]
fn on_a_terminal_it_reads_keys_and_obeys_ctrl_z_fg_and_ctrl_c() {
    in_box(|| {
        std::fs::write("/srv/listener.py", LISTENER).unwrap();
        let program = r#"import pty, signal, time
signal.alarm(30); pid, terminal = pty.fork()
if not pid: os.execvp('bash', ['bash', '--norc', '-i'])
def after(keys, wanted):
 os.write(terminal, keys.encode()); seen = b''
 while wanted.encode() not in seen: seen += os.read(terminal, 999)
 return seen.decode()
after('boxhome why -- sh -c \'echo a$((1+1)); read x; echo got-$x\' | cat\n', 'a2')
after('keys\n', 'no file operation was refused')
after('boxhome why -- python3 /srv/listener.py\n', 'ready')
after('\x1a', 'Stopped')
after('fg\n', 'listener.py'); time.sleep(0.3)
seen = after('\x03', 'SIGINT'); time.sleep(0.2)
os.system('kill $(pgrep -x boxhome)')
print((seen + after('', 'exited 0')).count('SIGINT'))"#;
        assert_eq!(agent(&python(program)), "1");
    });
}

#[test]
fn killing_boxhome_or_the_tracer_leaves_no_process_behind() {
    in_box(|| {
        let busy = "touch started; sleep 60 & while :; do mkdir /srv/x; done 2>&-";
        for victim in ["$!", "$(pgrep -x why-tracer)"] {
            let start = format!("rm -f started; {WHY} -- sh -c {} & {}", quoted(busy), until("test -e started"));
            assert_eq!(run(&as_agent(&format!("{start}; kill -KILL {victim}; wait $!"))).status, 137);
            sh(&until("! pgrep -u agent"));
        }
        assert!(sh("cat /tmp/why.json").contains("its tracer was killed"));
    });
}
