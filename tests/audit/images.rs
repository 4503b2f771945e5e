//! Small images whose user is `sandbox`, with the uid 998 and the home /sandbox.

use std::fs;

use serde_json::{Value, json};

use crate::layers::{parts, write_parts};
use crate::shell::*;

/// By a caller who is neither root nor the image's user.
pub const AUDIT: &str = "as-agent boxhome audit --json /srv/image.tar";
pub const STRICT: &str = "as-agent boxhome audit --json /srv/image.tar --fail-on warning";
pub const PATH: &str = "PATH=/usr/local/go/bin:/usr/local/bin:/bin";
pub const GO_AS_ROOT: &str = "home; mkdir -p sandbox/go/pkg/mod; program sandbox/go/bin/gopls";
pub const GO_AS_USER: &str = "mkdir -p sandbox/go/pkg/mod; program sandbox/go/bin/gopls; own sandbox";

const WORDS: &str = r#"home() { install -d -o 998 -g 998 sandbox; }
    own() { chown -hR 998:998 "$@"; }
    put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "${2-text}" > "$1"; }
    program() { put "$1" '#!/bin/sh'; chmod "${2-755}" "$1"; }"#;
pub const BASE: &str = r"put etc/passwd 'root:x:0:0::/root:/bin/sh\nsandbox:x:998:998::/sandbox:/bin/sh'
    put etc/group 'root:x:0:\ntools:x:900:sandbox\nsandbox:x:998:'
    program bin/sh; program usr/local/go/bin/go; mkdir -m 1777 tmp; mkdir -m 700 root; home";

/// What a script leaves in an empty directory. With no time in it, its digest is the same in each run.
pub fn layer(script: &str) -> Vec<u8> {
    let tar = "tar --xattrs --xattrs-include='system.*' --mtime=@0 --pax-option=atime:=0,ctime:=0";
    sh(&format!("{WORDS}\ncd $(mktemp -d); {script}\nchmod 755 .; {tar} -cf /tmp/layer ."));
    fs::read("/tmp/layer").unwrap()
}

/// The base is step 1, and each script a further one.
pub fn image(steps: &[&str]) {
    image_with(steps, json!({}));
}

pub fn image_with(steps: &[&str], settings: Value) {
    image_of(steps.iter().map(|script| layer(script)).collect(), settings);
}

pub fn image_of(mut layers: Vec<Vec<u8>>, settings: Value) {
    layers.insert(0, layer(BASE));
    write_parts(&parts(&layers, with_usual(settings)));
}

pub fn with_usual(settings: Value) -> Value {
    let mut all = json!({ "User": "sandbox", "Env": [PATH] });
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    all
}

/// The settings of an image with one more directory on PATH.
pub fn on_path(dir: &str) -> Value {
    json!({ "Env": [format!("{PATH}:{dir}")] })
}

pub fn audit(options: &str, status: i32) -> Report {
    report(&format!("{AUDIT} {options}"), status)
}

#[track_caller]
pub fn is_clean(options: &str) -> Report {
    report(&format!("{STRICT} {options}"), 0)
}

impl Finding<'_> {
    #[track_caller]
    pub fn cites(self, step: u64) -> Self {
        assert_eq!(self.0["step"]["number"], step, "{:#}", self.0);
        self.says(&[&format!("step {step}")])
    }

    pub fn lines(self) -> Vec<String> {
        serde_json::from_value(self.0["remedy"]["containerfile"].clone()).unwrap_or_default()
    }
}

/// The lines of all findings, each finding's once.
pub fn advised(report: &Report) -> String {
    let mut cures: Vec<_> = report.findings().iter().map(|found| Finding(found).lines().join("\n") + "\n").collect();
    cures.dedup();
    cures.concat()
}
