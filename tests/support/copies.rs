//! The one suite of copies that every transport must pass.

use crate::shell::*;
use crate::trees::*;

/// A way into a box.
pub struct Way<'a> {
    /// With any flags that it needs, before a space.
    pub name: &'a str,
    /// The prefix that runs a command there.
    pub inside: &'a str,
    pub uid: u32,
    /// Whether root can be had there. Where it cannot, /workspace is there already, and is root's.
    pub has_root: bool,
}

pub fn suite(way: Way<'_>) {
    let (flags, name) = way.name.rsplit_once(' ').unwrap_or(("", way.name));
    let (cp, inside) =
        (format!("{CP} {flags}"), |script: &str| sh(&format!("{} /bin/sh <<'INSIDE'\n{script}\nINSIDE", way.inside)));
    let top = if name.starts_with("ssh") { "/srv/workspace" } else { "/workspace" };
    let there = format!("{name}:{}", quoted(&format!("{top}/-it's \"$(touch /tmp/pwned)\"\n`x` *\\/new")));
    sh("rm -rf src back");
    awkward_tree();

    let sent = report(&format!("umask 077; {cp} src/. {there}"), 0);
    assert_eq!((sent.all(), &sent.0["user"]["uid"], &sent.0["box"]), (vec![], &way.uid.into(), &name.into()));
    let strangers =
        format!("find {top} -mindepth 1 ! -user {}; ls /tmp/pwned 2>/dev/null; stat -c %u / /home", way.uid);
    assert_eq!(inside(&strangers), "0\n0");
    report(&format!("{cp} {there} back"), 0);
    assert_eq!((shape("back"), owners("back")), (shape("src"), "0".into()));

    sh("echo more >> src/private/key; rm -r src/build");
    let [written, _, deleted] = report(&format!("{cp} src/. {there} --delete"), 0).counts();
    assert_eq!((written, deleted), (1, 2));

    sh(&format!(
        "echo token | {cp} - {name}:{top}/token --chmod 600; tar -C src -cz bin | boxhome unpack {flags} - {name}:{top}/unpacked"
    ));
    assert_eq!(
        inside(&format!("cd {top}; stat -c '%u %a' token; cat token unpacked/bin/run")),
        format!("{} 600\ntoken\nrun", way.uid)
    );
    assert_eq!(sh(&format!("boxhome pack {flags} {name}:{top}/unpacked | tar -t | xargs")), "bin/ bin/run");
    report(&format!("{cp} {name}:{top}/missing back"), 1).failed_with("io", &["missing", "no such file"]);

    let doctor = format!("boxhome doctor --json {flags} --box {name}");
    if way.has_root {
        let codex = format!("{}/.codex", sent.0["user"]["home"].as_str().unwrap());
        inside(&format!("mkdir {codex}"));
        report(&doctor, 1).only_error("wrong-owner", &codex).is_cured_for(&doctor);
    } else {
        assert_eq!(inside(&format!("stat -c '%u %a' {top}")), "0 777");
        report(&format!("{doctor} {top}"), 0);
        report(&format!("{cp} src {name}:/opt/new"), 1).only_error("read-only-mount", "/");
    }
}
