//! Each kind of refusal, and whose remedy it gets.

use serde_json::json;

use crate::shell::*;
use crate::tracing::*;

#[test]
fn owners_modes_acls_and_flags() {
    in_box_with(&["setfacl", "chattr"], || {
        agent(
            "mkdir own; touch own/file mine tool; chmod 555 own; chmod 400 mine; printf '#!/srv/shell\n' > script; chmod +x script",
        );
        sh("cd $H; mkdir theirs masked; mkdir -m 700 closed; touch root frozen theirs/file /tmp/taken; install -m 600 root secret
            setfacl -m u:agent:rwx masked; chmod g-w masked; chown agent frozen; chattr +i frozen
            install -m 700 /bin/sh /srv/shell; ln -s /srv/nowhere theirs/link");
        for (script, status, code, blocker, words) in [
            ("touch theirs/new", 1, "wrong-owner", "~/theirs", "touch cannot create /home/agent/theirs/new"),
            ("cd own; mkdir -p ../theirs/a/b", 1, "wrong-owner", "~/theirs", "cannot create /home/agent/theirs/a"),
            ("rm -f theirs/link", 1, "wrong-owner", "~/theirs", "rm cannot remove /home/agent/theirs/link"),
            ("mv theirs/file here", 1, "wrong-owner", "~/theirs", "theirs/file to /home/agent/here"),
            ("mv mine theirs", 1, "wrong-owner", "~/theirs", "mv cannot rename"),
            ("ln -s x theirs/x", 1, "wrong-owner", "~/theirs", "(symlink: EACCES)"),
            ("echo >> root", 1, "wrong-owner", "~/root", "bash cannot write"),
            ("cat secret", 1, "wrong-owner", "~/secret", "cat cannot read"),
            ("stat closed/x", 1, "wrong-owner", "~/closed", "stat cannot reach"),
            ("cd closed", 1, "wrong-owner", "~/closed", "cannot enter"),
            (&python("os.fchdir(os.open('closed', os.O_PATH))"), 1, "wrong-owner", "~/closed", "cannot enter"),
            (&python("os.removexattr('root', 'user.x')"), 1, "wrong-owner", "~/root", "(removexattr: EACCES)"),
            ("mkdir /proc/self/cwd/theirs/x", 1, "wrong-owner", "~/theirs", "cannot create /home/agent/theirs/x"),
            ("mkdir /proc/self/root$HOME/theirs/x", 1, "wrong-owner", "~/theirs", "create /home/agent/theirs/x"),
            ("mv ~ /home/other", 1, "wrong-owner", "/home", "/home is not for agent to own"),
            ("cp /bin/bash own-sh; ./own-sh -c ': > own-sh'", 1, "file-in-use", "~/own-sh", "that is running"),
            ("./own-sh 3>> own-sh", 126, "file-in-use", "~/own-sh", "open for writing"),
            ("chmod +x root", 1, "wrong-owner", "~/root", "only an owner may chmod"),
            ("test -w theirs || exit 9", 9, "wrong-owner", "~/theirs", "(access: EACCES)"),
            ("./script", 126, "wrong-owner", "/srv/shell", "cannot execute /srv/shell"),
            ("rm own/file", 1, "mode-denies", "~/own", "the owner's own rights"),
            ("echo > mine", 1, "mode-denies", "~/mine", "0400"),
            ("./tool", 126, "mode-denies", "~/tool", "chmod +x /home/agent/tool"),
            ("touch masked/x", 1, "acl-denies", "~/masked", "mask"),
            ("rm -f /tmp/taken", 1, "sticky-directory", "/tmp", "(unlink: EPERM)"),
            ("echo > frozen", 1, "immutable", "~/frozen", "binds root too"),
            ("chown root tool", 1, "needs-privilege", "~/tool", "only root may chown"),
            ("mknod device c 1 3", 1, "needs-privilege", "~", "device"),
        ] {
            why(script, status).only_error(code, blocker).says(&[words]);
        }
    });
}

#[test]
fn mounts_space_and_shapes() {
    in_box(|| {
        sh("cd $H; mkdir ro small noexec; touch bound; mount -t tmpfs -o ro t ro; mount -t tmpfs -o size=64k t small
            mount -t tmpfs -o noexec t noexec; cp /bin/true /usr/lib/*/libm.so.6 noexec
            chown agent bound; mount --bind bound bound");
        agent("ln -s ro to-ro; ln -s gone dangling; ln -s loop loop; touch file; mkdir .claude.json");
        let spliced = "out, into = os.pipe(); file = os.open('small/z', os.O_CREAT | os.O_WRONLY)
while os.write(into, bytes(4096)): os.splice(out, file, 4096)";
        let swallowed = |call: &str| python(&format!("tried({call})"));
        for (script, status, code, blocker, words) in [
            ("touch to-ro/x".into(), 1, "read-only-mount", "~/ro", "it is really /home/agent/ro/x"),
            ("head -c 1M /dev/zero > small/x".into(), 1, "no-space", "~/small", "head cannot write"),
            (python(spliced), 1, "no-space", "~/small", "(write: ENOSPC)"),
            ("echo > /dev/full".into(), 1, "no-space", "/dev/full", "it is a device"),
            ("noexec/true".into(), 126, "noexec-mount", "~/noexec", "cannot execute"),
            (python("import ctypes; ctypes.CDLL('noexec/libm.so.6')"), 1, "noexec-mount", "~/noexec", "cannot load"),
            (swallowed("os.rename, 'file', 'small/y'"), 0, "cross-device", "~/small", "(rename: EXDEV)"),
            (swallowed("os.rename, 'file', 'bound'"), 0, "file-is-mount", "~/bound", "(rename: EBUSY)"),
            ("rmdir small".into(), 1, "file-is-mount", "~/small", "cannot be removed"),
            ("echo > dangling/x".into(), 1, "dangling-symlink", "~/dangling", "does not exist"),
            ("mkdir -p dangling/x".into(), 1, "dangling-symlink", "~/dangling", "does not exist"),
            ("mkdir dangling".into(), 1, "dangling-symlink", "~/dangling", "(mkdir: EEXIST)"),
            ("mkdir ~/file".into(), 1, "wrong-type", "~/file", "(mkdir: EEXIST)"),
            ("cat loop".into(), 1, "symlink-loop", "~/loop", "leads into a loop"),
            ("mkdir file/sub".into(), 1, "wrong-type", "~/file", "where a directory is needed"),
            (swallowed("open, '.claude.json', 'w'"), 0, "wrong-type", "~/.claude.json", "where a file is needed"),
        ] {
            why(&script, status).only_error(code, blocker).says(&[words]);
        }
    });
}

#[test]
fn threads_descriptors_sockets_and_an_exec_from_a_thread_are_followed() {
    in_box(|| {
        sh("cd $H; mkdir a b c d e; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'");
        let program = "import socket, threading
directory = os.open('a', os.O_PATH); os.chdir('/')
tried(lambda: os.mkdir('new', dir_fd=directory)); tried(os.mkdir, f'/proc/self/fd/{directory}/../b/new')
os.chdir('/home/agent')
tried(socket.socket(socket.AF_UNIX).bind, 'c/new'); tried(socket.socket(socket.AF_UNIX).connect, 'socket')
def work(): tried(os.mkdir, 'd/new'); os.execvp('mkdir', ['mkdir', 'e/new'])
threading.Thread(target=work).start(); threading.Event().wait()";
        let expected = ["a", "b", "c", "d", "e", "socket"].map(|name| format!("wrong-owner {HOME}/{name}"));
        assert_eq!(why(&python(program), 1).errors(), expected);
    });
}

#[test]
fn one_finding_for_each_cause_and_the_fatal_one_first() {
    in_box(|| {
        sh("cd $H; mkdir -p cache/{a,b} logs files; touch files/{1..300}; chown agent files");
        let program = "for n in range(50): tried(open, f'cache/a/{n}', 'w'); tried(os.mkdir, f'cache/b/{n}')
for n in range(1, 301): tried(open, f'files/{n}', 'w')
open('logs/x', 'w')";
        let found = why(&python(program), 1);
        assert_eq!(found.findings().len(), 3, "{:#}", found.0);
        let first = Finding(&found.findings()[0]).has("blocker", "~/logs").has("path", "~/logs/x");
        assert_eq!(
            first.0["refused"],
            json!({"program": "python3", "operation": "open", "errno": "EACCES", "count": 1})
        );
        assert_eq!(found.finding("wrong-owner", "~/cache").0["refused"]["count"], 100);
        assert_eq!(found.finding("wrong-owner", "~/files/1").has("path", "~/files").0["refused"]["count"], 300);
        for finding in found.findings() {
            sh(Finding(finding).command().strip_prefix("'sudo' ").unwrap());
        }
        is_quiet(&python(program));
    });
}

#[test]
fn a_program_cannot_make_root_advise_a_chown_of_any_path() {
    in_box(|| {
        sh("mkdir /srv/{secret,work}");
        agent("echo 'touch /srv/secret/x /etc/x /home/node/x' > script; ln -s /srv/secret link");
        let found = why("sh script", 1);
        found.finding("wrong-owner", "/srv/secret").has_no_command().says(&["look at it first"]);
        for blocker in ["/etc", "/home/node"] {
            found.finding("wrong-owner", blocker).has_no_command().says(&["is not for agent to own"]);
        }
        why("touch link/x", 1).only_error("wrong-owner", "/srv/secret").has_no_command();
        why("touch /etc/x", 1).only_error("wrong-owner", "/etc").has_no_command();

        // The caller's own command line and working directory are the caller's word.
        let in_work = format!("cd /srv/work; {WHY} --user agent -- sh -c 'touch x'");
        for script in [in_work, format!("{WHY} --user agent -- mkdir /srv/new")] {
            sh(&Finding(&reported(&script, 1).findings()[0]).command());
            assert_eq!(reported(&script.replace("mkdir", "mkdir -p"), 0).all(), [""; 0]);
        }
    });
}

#[test]
fn a_process_that_root_starts_is_judged_as_the_user_that_it_becomes() {
    in_box(|| {
        // The second is root as Docker has it.
        for root in ["", "setpriv --bounding-set -sys_ptrace,-sys_admin"] {
            sh("rm -rf $H/.npm; mkdir $H/.npm");
            let script = format!("{root} {WHY} -- as-agent sh -c 'cd; touch .npm/x'");
            let found = reported(&script, 1);
            assert_eq!(found.0["user"]["uid"], 0);
            sh(&found.only_error("wrong-owner", "~/.npm").says(&["denies agent access"]).command());
            assert_eq!((owner("~/.npm"), reported(&script, 0).all().len()), (AGENT, 0));
        }
    });
}

#[test]
fn a_stream_of_roots_cannot_be_opened_anew() {
    in_box(|| {
        agent("ln -s /dev/stdout log");
        for (path, blocker) in [("/dev/stderr", "/dev/stderr"), ("log", "~/log"), ("/proc/self/fd/1", "/dev/fd/1")] {
            why(&format!("echo > {path}"), 1).only_error("wrong-owner", blocker).says(&["belongs to root", "init"]);
        }
        is_quiet("echo > /dev/stdout | cat");
    });
}

#[test]
fn a_command_that_root_starts_in_its_own_home_is_told_to_start_elsewhere() {
    in_box(|| {
        for (command, status) in [("touch x", 1), ("sort .", 2), ("stat .", 1)] {
            let found = reported(&format!("cd /root; {WHY} --user agent -- {command}"), status);
            found.only_error("wrong-owner", "/root").has_no_command().says(&["was started in there"]);
        }
    });
}

#[test]
fn a_home_that_is_roots_comes_first_and_the_contract_can_ignore_a_cause() {
    in_box(|| {
        let found = reported(&as_agent(&format!("HOME=/root {WHY} -- sh -c 'mkdir ~/.cache'")), 1);
        assert_eq!(found.findings()[0]["code"], "home-mismatch");
        agent(r#"echo 'ignore = [{ code = "wrong-owner", path = "/srv", reason = "known" }]' > boxhome.toml"#);
        let found = why("mkdir /srv/x", 1);
        assert_eq!((found.all().len(), found.count("ignored")), (0, 1));
    });
}

#[test]
fn a_last_dot_takes_the_right_to_search_its_directory() {
    in_box(|| {
        agent("mkdir -m 600 shut; ln -s shut plain; ln -s shut/. dotted");
        for look in ["shut/.", "~/shut/.//", "-L dotted", "plain/."] {
            why(&format!("stat {look}"), 1).only_error("mode-denies", "~/shut");
        }
    });
}

#[test]
fn under_gvisor_a_shell_without_a_terminal_has_met_no_refusal() {
    in_box_with(&["runsc"], || {
        let script = format!("{WHY} -u agent -- bash -c false || (cat /tmp/why.json; false)");
        assert_eq!(report(&format!("{} sh -c {}", crate::boxed::RUNSC, quoted(&script)), 1).all(), [""; 0]);
    });
}
