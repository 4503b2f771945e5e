use std::fs;

use crate::page::*;
use crate::roots::*;
use crate::shell::*;

const STATE: &str = "/var/lib/docker/volumes/home/_data/.codex";

/// Asks Codex, so that boxhome does nothing to bring the daemon up.
fn daemon_comes_up() {
    sh(
        "for _ in {1..300}; do docker exec -u agent dev codex app-server daemon version && exit; sleep 0.2; done; false",
    );
}

fn crash() {
    sh(&format!("docker kill dev; docker wait dev; truncate -s 9 {STATE}/app-server-daemon/daemon.pid"));
}

#[test]
fn the_daemon_survives_a_restart_a_crash_and_a_new_container() {
    in_box_with(&["dockerd", "busybox", "gosu", "codex"], || {
        let [create, usual, dockerfile, enable, restart, replace, status] =
            blocks(include_str!("../../docs/recipes/dev-container.md"));
        docker_with_codex();
        root_with(1000, "gosu ps");
        import("base");
        sh("mkdir context; cp /opt/bin/boxhome context");
        let boot = |dockerfile| {
            fs::write("context/Dockerfile", dockerfile).unwrap();
            sh(&format!("cd context; {create}"));
        };

        boot(usual);
        daemon_comes_up();
        crash();
        assert_eq!(sh("docker start dev > /dev/null; timeout 60 docker wait dev"), "1");
        sh("docker rm dev; docker volume rm home");

        boot(dockerfile);
        sh("timeout 60 sh -c 'until docker top dev | grep -q \"[0-9] *sleep infinity\"; do sleep 0.1; done'");
        assert!(sh(status[2..].lines().next().unwrap()).starts_with("disabled"));
        replay(enable, 0, str::to_owned);
        let identity = || fs::read_to_string(format!("{STATE}/installation_id")).unwrap();
        let before = identity();
        sh(restart);
        daemon_comes_up();
        crash();
        sh(replace);
        daemon_comes_up();
        replay(status, 0, str::to_owned);
        assert_eq!(identity(), before);
        sh("docker rm -f dev");
    });
}
