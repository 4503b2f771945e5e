//! Real engines. The image is the machine's own programs, mounted read-only, so any build of boxhome runs in it.

use crate::shell::*;
use crate::starting::*;

const RUN: &str = "run --network none -v /usr:/usr:ro -v /opt:/opt:ro";

fn start(engine: &str) {
    // runsc gives its standard streams to `nobody`, so it must not get the machine's own /dev/null.
    sh(&format!(
        r#"mknod -m 666 /var/null c 1 3; mount --bind /var/null /dev/null
        engine {engine}; mkdir -p image/{{etc,home/agent,root,run,tmp,var/tmp}}; cd image
        chmod 1777 tmp var/tmp; chown 1001:1001 home/agent; cp -P /bin /sbin /lib* .
        printf '%s\n' root:x:0:0::/root:/bin/sh agent:x:1001:1001::/home/agent:/bin/sh > etc/passwd
        printf '%s\n' root:x:0: disk:x:6:root agent:x:1001: > etc/group
        tar -cf /srv/image.tar ."#
    ));
    import(engine);
}

fn import(engine: &str) {
    sh(&format!(
        r#"{engine} import -c 'ENV PATH=/opt/bin:/usr/bin' -c 'ENTRYPOINT ["boxhome", "init", "--"]' image.tar image"#
    ));
}

/// A container that is told to stop passes that on, and ends with its command's status.
fn stops_cleanly(engine: &str, options: &str) {
    let command = "sh -c 'trap \"exit 9\" TERM; echo ready; sleep 600 & wait'";
    sh(&format!("{engine} {RUN} -d --name stopping {options} image {command}"));
    eventually("ready", || sh(&format!("{engine} logs stopping")) == "ready");
    assert_eq!(sh(&format!("{engine} stop -t 60 stopping >&2; {engine} wait stopping; {engine} rm stopping >&2")), "9");
}

fn boots_under(engine: &str) {
    let boot = |options: &str, command: &str| format!("{engine} {RUN} --rm {options} image {command}");
    let first = "sh -c 'touch ~/x && echo $(id -un) $(id -G) $(ps -o uid= 1) > /dev/stdout'";
    assert_eq!(
        quietly(&boot("-e PUID=1500 -e PGID=1600 --group-add 4000 -v fresh:/home/agent", first)),
        "agent 1600 4000 1500"
    );
    let few = "--cap-drop ALL --cap-add CHOWN --cap-add SETUID --cap-add SETGID --security-opt no-new-privileges";
    assert_eq!(quietly(&boot(&format!("{few} -e PUID=1500"), first)), "agent 1001 1500");
    assert_eq!(quietly(&boot("-t", "sh -c 'test -t 0 && echo terminal > /dev/stdout'")), "terminal");
    assert_eq!(quietly(&boot("--read-only --cap-drop ALL --user 1001", WHO)), format!("agent 1001:1001 {HOME}"));

    let read_only = boot("--read-only --tmpfs /tmp -v other:/home/agent -e PUID=1500", "sh -c 'touch ~/x && id -u'");
    assert_eq!(with_warning(&read_only, "no-account", &["Read-only"]), "1500");
    assert_eq!(run(&boot("--user 4321", "printenv HOME")).out.trim(), HOME);
    let powerless = run(&boot("--cap-drop ALL", "true"));
    assert!(powerless.status == 125 && powerless.err.contains("CAP_SETUID"), "{powerless:?}");
    stops_cleanly(engine, few);
}

/// The daemon is enabled once, with a volume on the home. The container is then restarted, and then replaced.
fn daemon_returns_under(engine: &str, version: &str) {
    install(version);
    let create = format!(
        "{engine} {RUN} -d --name box -e PUID=1500 -v {version}:/home/agent image sh -c 'echo ready; exec sleep 600'"
    );
    sh(&create);
    eventually("ready", || sh(&format!("{engine} logs box")) == "ready");
    sh(&format!("{engine} exec box boxhome daemon enable codex"));
    let identity = || sh(&format!("{engine} exec box cat /home/agent/.codex/installation_id"));
    let before = identity();
    for step in [format!("{engine} restart box"), format!("{engine} stop box; {engine} rm box; {create}")] {
        sh(&step);
        let ask = format!("{engine} exec box boxhome exec agent codex app-server daemon version");
        eventually(&step, || run(&ask).status == 0);
        assert_eq!(state_of(&report(&format!("{engine} exec box boxhome daemon status codex --json"), 0)), "running");
        assert_eq!(identity(), before);
    }
    sh(&format!("{engine} stop box; {engine} rm box"));
}

#[test]
fn docker() {
    in_box_with(&["dockerd", "codex", "codex-old"], || {
        start("docker");
        boots_under("docker");
        daemon_returns_under("docker", "codex");
        daemon_returns_under("docker", "codex-old");
    });
}

#[test]
fn podman() {
    in_box_with(&["podman", "runc", "codex-old"], || {
        start("podman");
        boots_under("podman");
        daemon_returns_under("podman", "codex-old");
    });
}

#[test]
fn rootless_podman() {
    in_box_with(&["podman", "runc", "newuidmap"], || {
        start("podman");
        sh("echo agent:100000:65536 | tee /etc/subuid > /etc/subgid; install -d -o agent -g agent work");
        let engine = "as-agent podman --log-level error";
        import(engine);
        let boot =
            |options: &str, command: &str| format!("{engine} {RUN} --rm -v /srv/work:/work {options} image {command}");
        let writes = "sh -c 'touch /work/$(id -u) && echo $(id -u) $HOME'";
        assert_eq!(quietly(&boot("--userns=keep-id:uid=1001,gid=1001", writes)), format!("1001 {HOME}"));
        assert_eq!(sh(&boot("--userns=keep-id", writes)), format!("1002 {HOME}"));

        let matching = |command: &str| format!("init --match /work -- {command}");
        let as_root =
            boot("--userns=keep-id --user 0 --entrypoint boxhome", &matching("sh -c 'touch ~/x /work/x && id -un'"));
        assert_eq!(quietly(&as_root), "agent");
        assert_eq!(with_warning(&boot("--entrypoint boxhome", &matching("id -u")), "ids-kept", &["keep-id"]), "1001");
        assert_eq!(sh("find work -printf '%u\n' | uniq -c | xargs"), "4 agent");
    });
}

#[test]
fn gvisor() {
    in_box_with(&["podman", "runsc", "codex-old"], || {
        start("podman");
        let engine = "podman --runtime gvisor";
        let command = "sh -c 'touch ~/x && echo $(id -un) $(id -u):$(id -g) $(ps -o uid= 1) > /dev/stdout; exit 7'";
        let ran = run(&format!("{engine} {RUN} --rm -e PUID=1500 -e PGID=1600 image {command}"));
        assert_eq!((ran.status, &*ran.out, &*ran.err), (7, "agent 1500:1600 1500\n", ""));
        assert_eq!(quietly(&format!("{engine} {RUN} --rm --entrypoint boxhome image exec agent id -u")), "1001");
        assert_eq!(quietly(&format!("{engine} {RUN} --rm -t image sh -c 'echo terminal > /dev/stdout'")), "terminal");
        stops_cleanly(engine, "");
        install("codex-old");
        // Codex runs it for each client. A slim image has none, and its many forks take seconds here.
        sh("ln -s /bin/false /opt/bin/lsb_release");
        // With no Codex to stop the daemon, and a socket that names no process, only the pid file leads to it.
        let twice = "sh -c 'boxhome daemon enable codex && PATH=/usr/bin /opt/bin/boxhome daemon disable codex'";
        let said = sh(&format!("{engine} {RUN} --rm image {twice}"));
        assert!(said.starts_with("running:") && said.contains(", pid ") && said.contains("\ndisabled:"), "{said}");
    });
}
