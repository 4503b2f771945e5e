use std::fs;

use crate::page::*;
use crate::roots::*;
use crate::shell::*;

/// The cluster has no scheduler and no pod network.
const PLACED: &str = r#"{"spec": {"nodeName": "node0", "hostNetwork": true}}"#;

fn here(script: &str) -> String {
    format!("cd app; {script}")
}

#[track_caller]
fn in_pod(script: &str) -> String {
    sh(&format!("kubectl exec agent-0 -- sh -ec {}", quoted(&format!("cd /workspace; {script}"))))
}

#[test]
fn a_workspace_goes_into_a_restricted_gvisor_pod_and_is_merged_back() {
    in_box_with(&["kubelet", "containerd", "runsc", "openssl", "busybox", "git"], || {
        let [pod, usual_out, usual_back, push, pull] = blocks(include_str!("../../docs/recipes/restricted-pod.md"));
        fs::write("pod.yaml", pod).unwrap();
        root_with(1001, "git tar");
        sh(&format!(
            r#"printf '[user]\nname = t\nemail = t@example.invalid\n' | tee /etc/gitconfig > root/etc/gitconfig
            cluster root; ln -s /usr/local/bin/kubectl /opt/bin
            kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
            kubectl create --dry-run=server -f pod.yaml
            kubectl label namespace default pod-security.kubernetes.io/enforce-
            kubectl patch --local -f pod.yaml -p '{PLACED}' -o yaml | kubectl create -f -
            git init -q app; cd app; echo one | tee ours theirs both .env; echo .env > .gitignore; git add .; git commit -qm one
            echo staged > ours; git add ours; cp -a . ../pristine
            kubectl wait pod agent-0 --for=condition=Ready --timeout=120s"#
        ));
        assert!(in_pod("dmesg").contains("gVisor"));
        let hook = "mkdir -p .git/hooks; touch .git/hooks/pre-commit";

        fails_with(&here(usual_out), "Cannot change mode");
        in_pod(&format!("test -e .env; {hook}"));
        assert!(in_pod("git status 2>&1 || true").contains("dubious ownership"));
        sh(&here(&format!("echo later > ours; {usual_back}")));
        assert_eq!(sh(&here("cat ours; ls .git/hooks/pre-commit")), "staged\n.git/hooks/pre-commit");
        sh("rm -r app; mv pristine app");
        in_pod("rm -r $(ls -A)");

        sh(&here(push));
        assert_eq!(in_pod("cd app; test ! -e .env; git status -s"), sh(&here("git status -s")));
        in_pod(&format!("cd app; echo agent | tee theirs both; git commit -qm agent theirs; {hook}"));
        assert_eq!(run(&here(&format!("echo later | tee ours both; {pull}"))).status, 1);
        assert_eq!(
            sh(&here(
                "test ! -e .git/hooks/pre-commit; git log -1 --format=%s; cat theirs ours both both.boxhome-conflict-k8s-agent-0"
            )),
            "agent\nagent\nlater\nlater\nagent"
        );
    });
}
