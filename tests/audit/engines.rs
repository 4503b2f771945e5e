//! Debian images that real engines build, save and run.

use std::fs;
use std::path::Path;

use crate::images::*;
use crate::shell::*;

const RUN: &str = "podman run --rm --network none -v /opt/bin/boxhome:/opt/boxhome:ro -v /srv/context/hello:/src:ro";
const START: &str = "FROM go\nRUN useradd --create-home agent\nCOPY hello /src\nWORKDIR /src\n";

/// The roots are no programs, so a missing one is reported under a name that no program has.
fn with_debian(tools: &[&str], test: impl FnOnce()) {
    let has_roots = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/debian-go/root.tar")).exists();
    in_box_with(&[tools, if has_roots { &[] } else { &["the Debian roots"] }].concat(), || {
        // The engines wait for the disk after each layer.
        sh("mount -t tmpfs engines /var/lib; mount -t tmpfs scratch /var/tmp");
        test();
    });
}

fn build(name: &str, containerfile: &str) {
    fs::write(format!("context/{name}"), containerfile).unwrap();
    sh(&format!("podman build --network none -t {name} -f context/{name} context"));
}

fn go_builds(name: &str) -> bool {
    run(&format!("{RUN} {name} sh -c 'go build -o /tmp/hello . && hello'")).status == 0
}

#[test]
fn audit_agrees_with_doctor_and_with_go_on_three_real_images() {
    with_debian(&["podman", "dockerd", "skopeo"], || {
        sh(r#"engine podman; engine docker; mkdir -p context/hello
            printf 'module hello\n' > context/hello/go.mod
            printf 'package main\nfunc main() {}\n' > context/hello/main.go
            podman import -q -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' /opt/tools/debian-go/root.tar go"#);
        let own_path = "ENV HOME=/home/agent PATH=/home/agent/go/bin:$PATH";
        let manual =
            include_str!("../../docs/audit.md").split_once("```dockerfile\n").unwrap().1.split_once("```").unwrap().0;
        let images = [
            ("rooted", format!("{START}{own_path}\nRUN go install .\nUSER agent\n"), 1),
            ("owned", format!("{START}{own_path}\nUSER agent\nRUN go install .\n"), 0),
            ("clean", format!("{START}{manual}"), 0),
        ];
        images.iter().for_each(|(name, containerfile, _)| build(name, containerfile));
        sh("podman save -q -m rooted owned clean > /tmp/podman.tar; docker load -i /tmp/podman.tar
            docker save localhost/{rooted,owned,clean} > /tmp/docker.tar
            for name in rooted owned clean; do
                skopeo copy -q --dest-oci-accept-uncompressed-layers containers-storage:localhost/$name oci:/tmp/oci:$name
            done");
        for (name, containerfile, status) in &images {
            let audited = |form: &str| {
                report(&format!("boxhome audit --json -f context/{name} --tag {name} /tmp/{form}"), *status)
            };
            let found = audited("podman.tar");
            for form in ["docker.tar", "oci"] {
                assert_eq!(audited(form).findings(), found.findings(), "{name} as {form}");
            }
            // The project is mounted at run time, which `audit` cannot see, so `doctor` starts outside it.
            assert_eq!(
                report(&format!("{RUN} --workdir / {name} /opt/boxhome doctor --json"), *status).all(),
                found.all(),
                "{name}"
            );
            assert_eq!(go_builds(name), *status == 0, "{name}");
            let (code, blocker, line) = match *name {
                "rooted" => ("wrong-owner", "~/go", 6),
                "owned" => ("replaceable-tool", "~/go/bin/hello", 7),
                _ => {
                    assert!(found.findings().is_empty(), "{:#}", found.0);
                    continue;
                }
            };
            assert_eq!(found.finding(code, blocker).says(&["RUN go install ."]).0["step"]["line"], line);
            build("cured", &format!("{containerfile}{}", advised(&found)));
            report("boxhome audit --json --fail-on warning podman:cured", 0);
            assert!(go_builds("cured"));
        }
    });
}

#[test]
fn healthy_debian_images_have_no_finding() {
    with_debian(&["dockerd"], || {
        sh(r#"engine docker; docker import /opt/tools/debian/root.tar plain
            docker import /opt/tools/debian-node/root.tar node
            printf '%s\n' 'FROM node' 'RUN useradd --create-home agent && node --version && python3 -c pass' \
                'USER agent' | docker build --network none -t dev -"#);
        let plain = report("boxhome audit --json --fail-on warning docker:plain", 0);
        let dev = report("boxhome audit --json --fail-on warning docker:dev", 0);
        assert_eq!(
            [&plain.0["user"]["name"], &dev.0["user"]["name"], &dev.0["summary"]["profiles"][0]],
            ["root", "agent", "python"]
        );
        report("boxhome audit --json docker:absent", 3).failed_with("unreachable", &["docker:absent", "pulls nothing"]);
    });
}
