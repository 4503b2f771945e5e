//! What the pages take as given: images that have an agent and its tools.

use crate::shell::*;

/// Makes ./root, a busybox root directory that also has these programs of the machine's.
pub fn root_with(uid: u32, programs: &str) {
    sh(&format!(
        r#"rm -rf root; engine root root {uid}
        for name in {programs}; do
            cp --remove-destination $(type -P $name) root/bin
            {{ ldd root/bin/$name || true; }} | {{ grep -o '/[^ ]*' || true; }} | xargs -r cp --parents -L -t root
        done"#
    ));
}

/// Starts Docker. Codex is too large to put in an image, so each `docker run` mounts it, and shares the box's loopback with the
/// stand-in model.
pub fn docker_with_codex() {
    sh(r#"mount -t tmpfs engines /var/lib; engine docker; offline-agents
        cat > /run/exports <<'SHELL'
docker() {
    [[ $1 != run ]] || set -- run --network host -v /opt/tools:/opt/tools:ro -v /etc/codex:/etc/codex:ro "${@:2}"
    command docker "$@"
}
SHELL"#);
}

/// Imports ./root as an image that finds that Codex.
pub fn import(name: &str) {
    sh(&format!("ln -s /opt/tools/bin/codex root/bin; tar -C root -c . | docker import - {name}"));
}
