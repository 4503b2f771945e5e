//! Entrypoints and tools that cannot start.

use serde_json::json;

use crate::images::*;
use crate::shell::*;

#[test]
fn an_entrypoint_that_cannot_start_is_an_error_that_cites_its_step() {
    in_box(|| {
        image_with(&["program start 644", "put later"], json!({ "Entrypoint": ["/start"], "User": "0" }));
        let found = audit("", 1);
        assert_eq!(found.only_error("unreachable-tool", "/start").cites(2).lines(), ["RUN chmod a+rx /start"]);

        let windows = r"put app/start '#!/bin/sh\r'; chmod +x app/start; program bin/tini";
        let wrapped =
            json!({ "Entrypoint": ["tini", "--"], "Cmd": ["sh", "-c", "exec ./start"], "WorkingDir": "/app" });
        image_with(&[windows], wrapped);
        let found = report("cat image.tar | boxhome audit --json -", 1);
        let lines = found.only_error("unreachable-tool", "/app/start").cites(2).says(&["CR"]).lines();
        let argv: Vec<String> = serde_json::from_str(lines[1].strip_prefix("RUN ").unwrap()).unwrap();
        let sed = argv[..3].iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        sh(&format!(r"printf '#!/bin/sh\r\ntrue\r\n' > s; chmod +x s; busybox {sed} s; ./s"));

        image_with(&[], json!({ "Entrypoint": ["/mounted"] }));
        assert_eq!(audit("", 0).all(), ["unreachable-tool /mounted"]);
    });
}

#[test]
fn tools_are_followed_and_a_distributions_loose_ends_are_not_reported() {
    in_box(|| {
        let stock = "mkdir -p var/lib/dpkg; put bin/optional '#!/usr/bin/python3'; chmod +x bin/optional
            ln -s /etc/alternatives/pager bin/pager";
        image(&[stock]);
        is_clean("");
        let tools = "mkdir -m 700 root; program root/py/python; put usr/local/bin/tool '#!/root/py/python'
            cp /bin/true usr/local/bin/dynamic; chmod +x usr/local/bin/tool; mkdir -p root/.cache/ms-playwright";
        image(&[stock, tools]);
        let found = audit("", 1);
        assert_eq!((found.errors().len(), found.all().len()), (2, 3), "{:?}", found.all());
        let about = |path: &str| Finding(found.findings().iter().find(|it| it["path"] == path).unwrap());
        about("/usr/local/bin/tool").has("blocker", "/root").cites(3);
        about("/usr/local/bin/dynamic").says(&["ld-linux", "does not exist"]).cites(3);
        about("/root/.cache/ms-playwright").says(&["PLAYWRIGHT_BROWSERS_PATH"]);
    });
}
