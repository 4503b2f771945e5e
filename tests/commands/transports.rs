//! The suite of copies, run over each pipe against the real engine, and what is particular to each.

use crate::copies::{Way, suite};
use crate::shell::*;
use crate::trees::*;

fn is_unreachable(name: &str, words: &str) {
    report(&format!("boxhome doctor --json --box {name}"), 3).failed_with("unreachable", &[name, words]);
    report(&format!("{CP} /etc/passwd {name}:/x"), 3).failed_with("unreachable", &[name, words]);
}

/// Hands a project off with `--attach` on a real terminal. A script stands in for the agent, and says how it was started.
#[track_caller]
fn attaches_as(uid: u32, home: &str, options: &str, name: &str) {
    let agent = r#"#!/bin/sh
        test -t 0 -a -t 1 || exit 0
        echo "<$(id -u) $HOME $TERM ${SSH_AUTH_SOCK-} $PWD>"; exit 7"#;
    let dir = r#"it's "a" $dir\ !"#;
    let handoff = format!("boxhome handoff -q --attach --agent codex {options} {name}:{}", quoted(dir));
    let ran = run(&format!(
        "set -e; mkdir -p attached; cd attached; echo {} > codex
        boxhome cp -q --chmod 755 {options} codex {name}:.local/bin/; TERM=unheard-of script -qec {} /dev/null",
        quoted(agent),
        quoted(&handoff)
    ));
    let expected = format!("<{uid} {home} xterm-256color  {HOME}/{dir}>");
    assert!(ran.status == 7 && ran.out.contains(&expected), "{ran:?}");
}

const RESTRICTED: &str = "--user 1001:1001 --read-only --cap-drop ALL --security-opt no-new-privileges";

fn start(engine: &str, uid: u32, name: &str, options: &str) {
    let client = engine.split(' ').next().unwrap();
    sh(&format!(
        "rm -rf root; engine root root {uid}; tar -C root -c . | {client} import - image-{name}
        {engine} run -d --network none --name {name} {options} image-{name} sleep 600"
    ));
}

/// Directories that belong to root and are open to all, as a pod's empty volumes are.
fn volumes(name: &str) -> String {
    sh(&format!("install -d -m 777 /srv/volumes/{name}/{{workspace,tmp}}"));
    format!("-v /srv/volumes/{name}/workspace:/workspace -v /srv/volumes/{name}/tmp:/tmp")
}

/// With no shell to look first, the engine is asked whose the program is.
fn root_runs_only_its_own_in_a_box_without_a_shell() {
    sh(
        "rm -rf root; engine root root 1001; mv root/bin/busybox root/sleep; rm -r root/bin; cp /opt/bin/boxhome root/usr/local/bin
        tar -C root -c . | docker import - bare; docker run -d --network none --name bare --user 1001 bare /sleep 600
        chown 1001 root/usr/local; tar -C root -c . | docker import - open
        docker run -d --network none --name open --user 1001 open /sleep 600; docker run -d --network none --name rooted open /sleep 600"
    );
    report(&format!("{CP} /etc/passwd docker:bare:/new/"), 0);
    report(&format!("{CP} /etc/passwd docker:open:~/"), 0);
    report(&format!("{CP} /etc/passwd docker:open:/new/"), 1).only_error("wrong-owner", "/");
    report(&format!("{CP} /etc/passwd docker:rooted:~/"), 1).failed_with("no-helper", &["root does not run"]);
    report(&format!("{CP} /etc/passwd docker:rooted:~/ --no-root --user agent"), 0);
    report(&format!("{CP} /etc/passwd docker:open:~/ --no-root --user 0"), 1)
        .failed_with("no-helper", &["root does not run"]);
    sh("echo toor:x:0:0::/root:/bin/sh >> root/etc/passwd; tar -C root -c . | docker import - aliased
        for user in toor agent; do docker run -d --network none --name $user --user $user aliased /sleep 600; done");
    report(&format!("{CP} /etc/passwd docker:toor:/tmp/"), 1).failed_with("no-helper", &["root does not run"]);
    report(&format!("{CP} /etc/passwd docker:agent:~/"), 0);
    sh("docker kill bare open rooted toor agent");
}

#[test]
fn docker() {
    in_box_with(&["dockerd", "busybox"], || {
        sh("engine docker");
        start("docker", 1000, "plain", "");
        suite(Way { name: "docker:plain", inside: "docker exec -i plain", uid: 1000, has_root: true });
        attaches_as(1000, HOME, "", "docker:plain");
        start("docker", 1000, "moved", "--user agent --env HOME=/home/agent/moved");
        attaches_as(1000, "/home/agent/moved", "", "docker:moved");
        sh("docker rm -f moved");
        start("docker", 1001, "hardened", &format!("{RESTRICTED} {}", volumes("hardened")));
        suite(Way { name: "--no-root docker:hardened", inside: "docker exec -i hardened", uid: 1001, has_root: false });

        // A root without capabilities cannot become the agent, but the engine can.
        start("docker", 1002, "capless", "--cap-drop ALL");
        assert_eq!(
            sh("boxhome cp -q /etc/passwd docker:capless:~/f; docker exec capless stat -c %u /home/agent/f"),
            "1002"
        );
        // The container's own user, groups and environment are the agent's.
        start(
            "docker",
            1000,
            "own",
            "--user 1234:99 --group-add 777 -e HOME=/root -e TMPDIR=/shared -e LD_PRELOAD=/tmp/x.so",
        );
        sh("docker exec -u 0 own sh -c 'mkdir -m 770 /shared; chgrp 777 /shared'");
        let sent = report(&format!("{CP} /etc/passwd docker:own:/shared/"), 0);
        assert_eq!((&sent.0["user"]["uid"], &sent.0["user"]["gid"]), (&1234.into(), &99.into()));
        report("boxhome doctor --json --box docker:own", 1).only_error("no-account", "/etc/passwd");

        sh(&format!(
            "{CP} docker:plain:/workspace/unpacked docker:capless:~/moved; docker exec capless test -x /home/agent/moved/bin/run"
        ));
        sh("docker pause own; docker kill plain");
        is_unreachable("docker:own", "paused");
        is_unreachable("docker:plain", "stopped");
        is_unreachable("docker:absent", "missing");
        sh("docker rm -f own capless hardened");
        root_runs_only_its_own_in_a_box_without_a_shell();
    });
}

#[test]
fn podman_with_runc() {
    in_box_with(&["podman", "runc", "busybox"], || {
        sh("engine podman");
        start("podman", 1001, "plain", "--user agent");
        suite(Way { name: "podman:plain", inside: "podman exec -i -u 0 plain", uid: 1001, has_root: true });
        attaches_as(1001, HOME, "", "podman:plain");
        sh("podman stop -t 0 plain");
        is_unreachable("podman:plain", "stopped");
        is_unreachable("podman:absent", "missing");
    });
}

#[test]
fn podman_with_gvisor() {
    in_box_with(&["podman", "runsc", "busybox"], || {
        sh("engine podman");
        start("podman --runtime gvisor", 1002, "gvisor", "");
        suite(Way { name: "podman:gvisor", inside: "podman exec -i gvisor", uid: 1002, has_root: true });
        let name = "hardened-gvisor";
        start(
            "podman --runtime gvisor",
            1001,
            name,
            &format!("{RESTRICTED} --read-only-tmpfs=false {}", volumes(name)),
        );
        suite(Way {
            name: "--no-root podman:hardened-gvisor",
            inside: "podman exec -i hardened-gvisor",
            uid: 1001,
            has_root: false,
        });
        assert!(sh("podman exec gvisor dmesg; podman rm -f -t 0 --all").contains("gVisor"));
    });
}

#[test]
fn ssh() {
    in_box_with(&["sshd", "ssh", "sudo"], || {
        sh(
            "engine sshd; echo 'echo a login script that talks' | tee $H/.bashrc /root/.bashrc; echo 'export CODEX_HOME=$HOME/moved' >> $H/.bashrc; chown agent $H/.bashrc",
        );
        let cp = format!("{CP} /etc/passwd ssh:agent@box:");
        assert_eq!(report(&cp, 0).0["user"]["name"], "agent");
        report(&format!("{cp}/srv/new/"), 1).only_error("wrong-owner", "/srv");
        report("boxhome fix --json --box ssh:agent@box --user node", 2).failed_with("refused", &["reached as agent"]);
        report("boxhome doctor --json --box ssh:box", 2).failed_with("ambiguous-user", &["node", "agent"]);

        sh("echo 'agent ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers; mkdir $H/moved");
        report(&format!("{cp}/srv/new/ --no-root"), 1);
        // Under sudo, the agent's variables still count.
        let doctor = "boxhome doctor --json --box ssh:agent@box --profile codex";
        report(doctor, 1).only_error("wrong-owner", "~/moved").is_cured_for(doctor);
        sh("sed -i /CODEX_HOME/d $H/.bashrc");
        suite(Way { name: "ssh:agent@box", inside: "", uid: AGENT, has_root: true });

        // The login is the agent, then root, and then a user with sudo. The settings ask in vain to forward the keys.
        sh("ssh-agent -s | grep SOCK > /run/exports; echo 'ForwardAgent yes' >> /root/.ssh/config
            echo 'node ALL=(ALL) NOPASSWD: ALL' >> /etc/sudoers");
        for name in ["ssh:agent@box", "ssh:box", "ssh:node@box"] {
            attaches_as(AGENT, HOME, "--user agent", name);
        }
        let shell = "boxhome handoff -q --attach ssh:agent@box:shell";
        let ran = run(&format!("cd attached; echo 'exit $(ls | wc -l)3' | script -qec '{shell}' /dev/null"));
        assert_eq!(ran.status, 13, "{ran:?}");

        // ssh joins its arguments for a shell, as a prefix too.
        sh(&format!(
            "{CP} --rsh 'ssh -l agent' src cmd:box:'~/a b'; {CP} --rsh 'ssh -l agent' ssh:box:'~/a b' again; diff -r --no-dereference src again"
        ));
        report("boxhome doctor --json --rsh 'ssh -p 9' --box ssh:box", 3).failed_with("unreachable", &["refused"]);
    });
}

#[test]
fn kubernetes() {
    in_box_with(&["kubelet", "containerd", "runc", "openssl", "busybox"], || {
        sh("engine root root 1001; cluster root one two; ln -s /usr/local/bin/kubectl /opt/bin");
        suite(Way { name: "k8s:one", inside: "kubectl exec -i one --", uid: 1001, has_root: false });
        sh(&format!(
            "{CP} k8s:default/one/main:/workspace/token k8s:default/two:/workspace/; kubectl exec two -- grep token /workspace/token"
        ));

        let fleet = report("boxhome doctor --json --selector app=agent /workspace", 0);
        let boxes: Vec<_> =
            fleet.0["boxes"].as_array().unwrap().iter().map(|one| one["box"].as_str().unwrap()).collect();
        assert_eq!(boxes, ["k8s:default/one", "k8s:default/two"]);
        report("boxhome doctor --json --selector app=agent --namespace kube-system", 3)
            .failed_with("unreachable", &["no live pod"]);
        is_unreachable("k8s:absent", "missing");
        is_unreachable("k8s:default/one/absent", "missing");
        sh(
            r#"kubectl get pod two -o json | sed 's/"two"/"homed"/; s,"/workspace","/home/agent",' | kubectl create -f -
            kubectl wait pod homed --for=condition=Ready --timeout=120s"#,
        );
        attaches_as(1001, HOME, "", "k8s:homed");
        sh("kubectl run waiting --image none");
        is_unreachable("k8s:waiting", "stopped");
    });
}

#[test]
fn a_command_prefix() {
    in_box_with(&["busybox"], || {
        chroot();
        suite(Way { name: "--rsh enter cmd:box", inside: "enter box", uid: BOX_AGENT, has_root: true });
    });
}
