//! The advised lines, built by a real engine.

use std::fs;

use serde_json::json;

use crate::images::*;
use crate::shell::*;

/// One image with a fault of each kind that has lines.
const FAULTS: &str = r#"mkdir -p bin; cp /bin/busybox bin; for name in sh chown chmod cp find mkdir mv rm; do ln -s busybox bin/$name; done
    put etc/boxhome.toml 'writable = ["/work", "/srv/new/data"]\nprotected = ["/etc/codex", "/srv/kept/policy"]\nprofiles = ["cargo", "claude", "codex", "gemini", "npm", "ssh"]'
    put etc/codex/config.toml; program opt/venv/bin/python; program usr/local/bin/open 777; own etc/codex opt/venv
    put sandbox/.ssh/id_rsa; mkdir -p sandbox/{.codex,.npm,.claude/projects/old}; put sandbox/.gemini
    program sandbox/bin/mine; program sandbox/own/tool; own sandbox; chmod 555 sandbox/.claude/projects/old
    ln -s /sandbox/own/tool usr/local/bin/linked; put 'sandbox/.npm/$(touch x) "a'\''/file'
    mkdir -m 755 tmp tmp/claude-998; put work/file; program usr/local/cargo/bin/cargo; put srv/kept/policy
    mkdir -m 700 root; program root/go/bin/gopls; program bin/closed 700; program data/bin/kept; program other/go/bin/x"#;

#[test]
fn the_advised_lines_make_an_image_clean() {
    in_box_with(&["podman", "busybox"], || {
        let path = format!("{PATH}:/opt/venv/bin:/sandbox/bin:/usr/local/cargo/bin:/data/bin:/other/go/bin");
        let variables = [&path, "CARGO_HOME=/usr/local/cargo", "XDG_CACHE_HOME=/root/.cache", "HOME=/root"];
        image_with(&[FAULTS], json!({ "Env": variables, "Volumes": { "/data": {} } }));
        let before = audit("", 1);
        let mut codes: Vec<_> = before.findings().iter().map(|found| found["code"].as_str().unwrap()).collect();
        codes.sort();
        codes.dedup();
        assert_eq!(
            codes.join(" "),
            "hidden-by-volume home-mismatch implicit-home mode-denies protected-writable replaceable-tool too-open \
             unreachable-tool writable-path-dir wrong-owner wrong-type"
        );
        let lines = advised(&before);
        fs::write("Containerfile", format!("FROM localhost/image\n{lines}")).unwrap();
        sh(
            "engine podman; podman load -q -i image.tar; mkdir none; podman build --network none --layers=false -t cured -f Containerfile none",
        );
        let after = run("boxhome audit podman:cured --fail-on warning");
        assert_eq!(after.status, 0, "{lines}{}{}", after.out, after.err);
        let tools = "cd /usr/local/bin; test -x mine -a -x gopls -a -x kept -a -x linked -a ! -e /x";
        sh(&format!("podman run --rm --network none cured sh -c '{tools}'"));
    });
}
