//! The JSON schemas of `boxhome.toml` and of a profile, for editors. Their keys and names are the parsers' own.

use boxhome_diagnose::contract::file::{IGNORE_KEYS, KEYS};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::Code;
use serde_json::{Map, Value, json};

pub fn schema() -> Value {
    let mut schema = table(KEYS);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Contract".into();
    schema["description"] = "Who the agent is, what it must be able to write, and what it must not change.".into();
    schema
}

pub fn profile_schema() -> Value {
    let mut schema = schemars::schema_for!(Profile).to_value();
    schema["properties"]["version"] = key("version");
    schema
}

fn table(keys: &[&str]) -> Value {
    let properties: Map<_, _> = keys.iter().map(|&name| (name.into(), key(name))).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

fn key(name: &str) -> Value {
    let text = || json!({ "type": "string" });
    let list = |items: Value| json!({ "type": "array", "items": items });
    let profiles = |only_daemons: bool| {
        let wanted = Profile::all().iter().filter(|profile| profile.daemon || !only_daemons);
        json!({ "enum": wanted.map(|profile| profile.name).collect::<Vec<_>>() })
    };
    let (mut schema, description) = match name {
        "version" => (json!({ "enum": [1] }), "The version of the format."),
        "user" => {
            (json!({ "type": ["string", "integer"] }), "The agent's account: NAME or UID, then optionally :GROUP.")
        }
        "profiles" => (
            list(json!({ "anyOf": [profiles(false), text()] })),
            "The tools to provide for, built in or in /etc/boxhome/profiles. By default, each one in use.",
        ),
        "writable" => (list(text()), "Files and trees that the user must be able to write."),
        "sqlite" => (list(text()), "Directories that must be able to hold a WAL database."),
        "protected" => (list(text()), "Paths, or programs on PATH, that the user must not be able to change."),
        "daemons" => (list(profiles(true)), "The daemons that the user may opt in to. By default, all."),
        "ignore" => {
            let mut rule = table(IGNORE_KEYS);
            rule["required"] = json!(["code"]);
            (list(rule), "Findings to hide.")
        }
        "code" => (json!({ "enum": Code::ALL }), "The code of the findings."),
        "path" => (text(), "Hide only those at or below this path."),
        "reason" => (text(), "Why they are hidden, for the reader."),
        _ => panic!("describe the key `{name}` here"),
    };
    schema["description"] = description.into();
    schema
}
