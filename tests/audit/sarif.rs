//! `--format sarif`, against the published schema.

use std::fs;

use serde_json::{Value, json};

use crate::images::*;
use crate::shell::*;

const VALIDATE: &str = "NODE_PATH=/opt/tools/sarif/node_modules node -e \"
    const schema = require('@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json');
    const ajv = new (require('ajv'))({ schemaId: 'auto', format: 'full' });
    ajv.addMetaSchema(require('ajv/lib/refs/json-schema-draft-04.json'));
    if (!ajv.validate(schema, require('/tmp/log.json'))) throw ajv.errorsText()\"";

/// The one run of the log that a command prints.
#[track_caller]
fn valid(command: &str, status: i32) -> Value {
    let ran = run(&format!("{command} > /tmp/log.json"));
    assert_eq!(ran.status, status, "{ran:?}");
    sh(VALIDATE);
    serde_json::from_slice::<Value>(&fs::read("/tmp/log.json").unwrap()).unwrap()["runs"][0].take()
}

#[test]
fn the_manuals_recipe_points_at_the_containerfile() {
    in_box_with(&["node"], || {
        image_with(&[GO_AS_ROOT], on_path("/sandbox/bin"));
        sh("printf 'FROM base\\n\\nRUN step-2\\n' > Containerfile");
        let recipe = include_str!("../../docs/audit.md").lines().find_map(|line| line.split_once("run: boxhome audit"));
        let command = format!("boxhome audit{}", recipe.unwrap().1.replace("docker:agent", "image.tar"));
        let log = valid(&format!("({command}; status=$?; cat audit.sarif; exit $status)"), 1);
        let [error, warning] = [0, 1].map(|index| &log["results"][index]);
        assert_eq!([&error["ruleId"], &error["level"], &warning["level"]], ["wrong-owner", "error", "warning"]);
        assert_eq!(
            log["tool"]["driver"]["rules"][warning["ruleIndex"].as_u64().unwrap() as usize]["id"],
            warning["ruleId"]
        );
        let place = json!({ "artifactLocation": { "uri": "Containerfile" }, "region": { "startLine": 3 } });
        assert_eq!(error["locations"][0]["physicalLocation"], place);
        assert!(error["message"]["text"].as_str().unwrap().contains("chown -hR 998:998 /sandbox/go"));
        valid("boxhome audit image.tar --format sarif", 1);

        sh("sed -i 's/\"error\"/\"fatal\"/' /tmp/log.json");
        assert_ne!(run(VALIDATE).status, 0, "the validator accepts anything");
    });
}

#[test]
fn every_command_has_it_and_a_failure_is_no_empty_result() {
    in_box_with(&["node"], || {
        sh(r"mkdir $H/$'a b\xff'");
        let log = valid(r"boxhome doctor --format SARIF --user agent $H/$'a b\xff'", 1);
        assert_eq!(
            log["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
            "file:///home/agent/a%20b%FF"
        );
        for command in ["fix --user agent", "cp /etc/group copy", "pack $H -o home.tar", "unpack home.tar out"] {
            assert_eq!(valid(&format!("boxhome {command} --format sarif"), 0)["results"], json!([]));
        }
        valid("boxhome init --user agent --format sarif -- true", 0);
        for (command, status) in [
            ("audit absent", 2),
            ("doctor --nonsense", 2),
            ("daemon status other", 2),
            ("doctor --rsh false --box cmd:a --box cmd:b", 3),
        ] {
            let log = valid(&format!("boxhome {command} --format sarif"), status);
            assert_eq!([&log["results"], &log["invocations"][0]["executionSuccessful"]], [&json!(null), &json!(false)]);
        }
    });
}
