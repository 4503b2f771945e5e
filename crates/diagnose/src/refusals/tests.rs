use libc::{EACCES, EPERM, EROFS};

use super::message::Attempt::{self, *};
use super::message::{may_hold_refusal, refusals, unescaped};
use super::shell_line::ShellLine;

#[track_caller]
fn is_read_as(output: &str, errno: i32, attempt: Attempt, paths: &[&str]) {
    let found: Vec<_> = refusals(output).map(|found| (found.errno, found.attempt, found.paths)).collect();
    assert_eq!(found, [(errno, attempt, paths.to_vec())], "{output}");
    assert!(may_hold_refusal(output));
}

#[test]
fn a_refusal_that_ends_in_its_reason_gives_its_path_and_attempt() {
    for (start, attempt, paths) in [
        ("rm: cannot remove 'a/f'", Remove, &["a/f"][..]),
        ("mv: cannot move 'a/f' to 'g'", Rename, &["a/f", "g"]),
        ("cp: cannot open 'secret' for reading", Read, &["secret"]),
        ("cp: cannot create regular file 'a/remove me'", Write, &["a/remove me"]),
        ("mkdir: cannot create directory ‘a/b’", MakeDir, &["a/b"]),
        ("mkdir: can't create directory 'a/q'", MakeDir, &["a/q"]),
        ("touch: cannot touch \"a/it's\"", Write, &["a/it's"]),
        ("touch: cannot touch 'a/Error 403'", Write, &["a/Error 403"]),
        ("cat: my notes", Read, &["my notes"]),
        ("sed: couldn't open temporary file a/sedQ3DLD3", Write, &["a/sedQ3DLD3"]),
        ("tar: run.sh: Cannot open", Unstated, &["run.sh"]),
        ("/bin/bash: line 2: cd: closed", Enter, &["closed"]),
        ("bash: line 2: ./run.sh", Unstated, &["./run.sh"]),
        ("sh: 1: cannot create a/n", Write, &["a/n"]),
        ("env: ‘./run.sh’", Execute, &["./run.sh"]),
        ("fatal: cannot mkdir a/r", MakeDir, &["a/r"]),
        ("fatal: could not create work tree dir 'a/c'", MakeDir, &["a/c"]),
        ("fatal: Unable to create '/r/.git/index.lock'", Write, &["/r/.git/index.lock"]),
        ("error: could not lock config file a/cfg", Write, &["a/cfg"]),
        ("go: updating go.mod: open /a b/go.mod", Unstated, &["/a b/go.mod"]),
        ("failed to initialize build cache at /a/gc: mkdir /a/gc", MakeDir, &["/a/gc"]),
        ("fork/exec /a/tool", Execute, &["/a/tool"]),
        ("Error", Unstated, &[]),
    ] {
        is_read_as(&format!("{start}: Permission denied\r\n"), EACCES, attempt, paths);
    }
}

#[test]
fn the_other_forms_of_real_tools_are_read() {
    let docker = "permission denied while trying to connect to the Docker daemon socket at unix:///run/d.sock: Get \
                  \"http://%2Frun%2Fd.sock/v1.24/version\": dial unix /run/d.sock: connect: permission denied";
    let objects = "error: insufficient permission for adding an object to repository database .git/objects";
    let cargo = |context| format!("error: failed to {context}\n\nCaused by:\n  Permission denied (os error 13)");
    for (output, attempt, paths) in [
        ("npm error code EACCES\nnpm error Error: EACCES: permission denied, mkdir 'a/x'", MakeDir, &["a/x"][..]),
        ("Error: EACCES: permission denied, rename 'a' -> 'b/x'\n  code: 'EACCES',", Rename, &["a", "b/x"]),
        ("EACCES: permission denied, open '/a/w.tmp.55.e0'", Unstated, &["/a/w.tmp.55.e0"]),
        ("Permission denied writing to file: /a/w (EACCES)", Write, &["/a/w"]),
        ("PermissionError: [Errno 13] Permission denied: 'a/x'", Unstated, &["a/x"]),
        ("python3: can't open file '/a/s': [Errno 13] Permission denied", Unstated, &["/a/s"]),
        ("zsh:1: permission denied: ./run.sh", Unstated, &["./run.sh"]),
        ("  Caused by: failed to create directory `/a/uv`: Permission denied (os error 13)", MakeDir, &["/a/uv"]),
        (&cargo("create directory `/a/target`"), MakeDir, &["/a/target"]),
        (&cargo("open: /a/target/.cargo-lock"), Unstated, &["/a/target/.cargo-lock"]),
        ("Error: Permission denied (os error 13)", Unstated, &[]),
        ("sqlite3.OperationalError: attempt to write a readonly database", WriteDatabase, &[]),
        ("Error: unable to open database \"a/n.db\": unable to open database file", WriteDatabase, &["a/n.db"]),
        (objects, AddGitObject, &[".git/objects"]),
        (docker, Connect, &["/run/d.sock"]),
    ] {
        is_read_as(output, EACCES, attempt, paths);
    }
    is_read_as("chmod: changing permissions of 'a': Operation not permitted", EPERM, Chmod, &["a"]);
    is_read_as("chown: changing ownership of 'a': Operation not permitted", EPERM, Chown, &["a"]);
    is_read_as("touch: cannot touch '/usr/x': Read-only file system", EROFS, Write, &["/usr/x"]);
    is_read_as("Error: EROFS: read-only file system, mkdir '/x'", EROFS, MakeDir, &["/x"]);
    is_read_as("fatal: detected dubious ownership in repository at '/r'", 0, TrustRepository, &["/r"]);
}

#[test]
fn logins_servers_and_prose_are_no_refusals() {
    for output in [
        "git@example.invalid: Permission denied (publickey).",
        "Permission denied, please try again.",
        "remote: error: cannot lock ref 'a': Permission denied",
        "HTTP 403: Permission denied",
        "fatal: unable to access 'https://example.invalid/r/': Permission denied",
        "listen tcp :80: bind: permission denied",
        "Error: listen EACCES: permission denied 0.0.0.0:80",
        "ERROR:  permission denied for table users",
        "AssertionError: expected 'Permission denied' in the output",
        "assert \"Permission denied\" in read('/etc/shadow')",
        "import usePermission from './hooks'",
        "test_eacces_is_reported ... ok",
    ] {
        assert_eq!(refusals(output).next(), None, "{output}");
    }
}

#[test]
fn an_escaped_name_is_read_back() {
    for spelled in [r"a\né", r"a'$'\n''é", r"a\x0a\303\251"] {
        assert_eq!(unescaped(spelled), Some("a\né".into()), "{spelled}");
    }
    for spelled in ["plain", r"a\", r"\é", r"\xé", r"\000"] {
        assert_eq!(unescaped(spelled), None, "{spelled}");
    }
}

#[test]
fn any_part_of_a_message_is_parsed_without_a_panic() {
    let line = "é: ‘a’ \"b' (`c`: İ unix:// EACCES: Permission denied: /é (os error 13) ‘";
    let cuts: Vec<_> = (0..=line.len()).filter(|&at| line.is_char_boundary(at)).collect();
    for (index, &start) in cuts.iter().enumerate() {
        for &end in &cuts[index..] {
            let part = &line[start..end];
            assert!(refusals(part).flat_map(|found| found.paths).all(|path| part.contains(path)));
            assert!(ShellLine::new(part).arguments().all(|word| !word.is_empty()));
        }
    }
}

#[test]
fn a_command_shows_where_it_ran_and_whether_it_only_showed_text() {
    let shell = ShellLine::new("A=b cd 'my app' && git -C sub add . 2>&1 | tail >>log");
    assert_eq!((shell.directories(), shell.written()), (vec!["my app", "sub"], vec!["log"]));

    let line = "mkdir: cannot create directory 'x': Permission denied";
    for (command, only_shows) in [
        ("cat build.log", true),
        ("grep -E 'a|denied' log 2>/dev/null | head", true),
        ("git show HEAD:log", true),
        (&format!("python3 -c \"print('''{line}''')\""), true),
        ("make >log 2>&1; tail log", false),
        ("", false),
    ] {
        assert_eq!(ShellLine::new(command).only_shows(line), only_shows, "{command}");
    }
    assert!(!ShellLine::new("cat secret").only_shows("cat: secret: Permission denied"));
    assert!(!ShellLine::new("echo > f").only_shows("bash: line 1: f: Permission denied"));
    assert!(ShellLine::new("docker exec dev make").runs_elsewhere() && !ShellLine::new("docker ps").runs_elsewhere());
}
