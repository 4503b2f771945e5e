//! The image for `COPY --from`, and the Dev Container Feature.

use std::fs;

use crate::installed::*;
use crate::shell::*;

fn copies_from_the_image(engine: &str) {
    let lines = example(include_str!("../../docs/install.md"), "then take boxhome from it");
    fs::create_dir("context").unwrap();
    fs::write("context/Dockerfile", format!("FROM base\n{}", lines.replace("VERSION", VERSION))).unwrap();
    sh(&format!(
        "engine {engine}; engine root root 1001; tar -C root -c . | {engine} import - base
        {engine} load < boxhome-*-image-linux-$(uname -m).tar
        DOCKER_BUILDKIT=0 {engine} build --network none --tag built context
        {engine} cp $({engine} create built true):/usr/local/bin copied"
    ));
    let version = sh(&format!("{engine} run --rm --network none localhost/boxhome:{VERSION} --version"));
    assert_eq!(version, format!("boxhome {VERSION}"));
    has_each_helper_once("copied");
    finds_repairs_and_reaches_a_bare_box("copied/boxhome");
}

#[test]
fn docker_copies_from_the_image() {
    with_packages(&[], &["dockerd"], || copies_from_the_image("docker"));
}

#[test]
fn podman_copies_from_the_image_and_skopeo_reads_it_as_oci() {
    with_packages(&[], &["podman", "skopeo"], || {
        copies_from_the_image("podman");
        sh("skopeo copy oci-archive:$(ls boxhome-*-image-linux-$(uname -m).tar) dir:layout");
    });
}

/// The variables and the entrypoint are given here as the specification has a Dev Container tool give them.
#[test]
fn the_feature_installs_boxhome_and_repairs_the_home_at_each_start() {
    with_packages(&[], &[], || {
        install_as_under("A Dev Container Feature");
        let manifest: serde_json::Value = sh("cat .devcontainer/boxhome/devcontainer-feature.json").parse().unwrap();
        assert_eq!(manifest["version"], VERSION);
        let start = manifest["entrypoint"].as_str().unwrap();

        sh("mkdir $H/left busybox; busybox --install -s busybox");
        for (repair, owner_afterwards) in [(false, 0), (true, AGENT)] {
            sh(&format!("REPAIR={repair} _REMOTE_USER=agent PATH=/srv/busybox .devcontainer/boxhome/install.sh"));
            assert_eq!((agent(&format!("{start} echo started")), owner("~/left")), ("started".into(), 0));
            assert_eq!((sh(&format!("{start} echo started")), owner("~/left")), ("started".into(), owner_afterwards));
        }
        has_each_helper_once("/usr/local/bin");
        finds_repairs_and_reaches_a_bare_box("/usr/local/bin/boxhome");
    });
}
