use std::fs;

use crate::page::*;
use crate::shell::*;

const AS_AGENT: &str = "podman run --rm --network none agent sh -ec";

#[test]
fn ci_passes_only_the_image_where_go_builds_and_the_tool_cannot_be_changed() {
    // The tools are looked for in target/tools/bin, among other places.
    in_box_with(&["podman", "../debian-go/root.tar"], || {
        let [policy, usual, contract, job, finding, cured] = blocks(include_str!("../../docs/recipes/go-image.md"));
        sh(r"mount -t tmpfs engines /var/lib; mount -t tmpfs scratch /var/tmp; engine podman; mkdir lint
            printf 'module lint\n' > lint/go.mod; printf 'package main\nfunc main() {}\n' > lint/main.go
            podman import -q -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' /opt/tools/debian-go/root.tar go");
        fs::write("policy.yaml", policy).unwrap();
        fs::write("boxhome.toml", contract).unwrap();
        let ci = |containerfile: &str, status| {
            fs::write("Containerfile", containerfile).unwrap();
            let ran = run(&format!("set -e; podman() {{ command podman \"$@\" --network none >&2; }}\n{job}"));
            assert_eq!(ran.status, status, "{ran:?}");
            ran.out
        };
        let build = format!(
            "{AS_AGENT} 'lint; cd; echo \"package main; func main() {{ print() }}\" > own.go; go install own.go'"
        );
        let overwrite = format!("{AS_AGENT} 'echo > $(command -v lint)'");

        reads_as(&ci(usual, 1), finding);
        sh(&overwrite);

        let without_chown: Vec<_> = usual.lines().filter(|line| !line.contains("chown")).collect();
        assert!(ci(&without_chown.join("\n"), 1).contains("Containerfile:5"));
        fails_with(&build, "permission denied");

        assert_eq!(ci(cured, 0).lines().count(), 1);
        sh(&build);
        fails_with(&overwrite, "Permission denied");
    });
}
