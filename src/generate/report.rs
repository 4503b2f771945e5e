//! The JSON schema of a report, derived from the types that are serialized.

use boxhome_fs::ErrorCode;
use clap::Command;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use crate::commands::summaries;
use crate::report::Report;

pub fn schema(boxhome: &Command) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(RecursiveTransform(for_json));
    let mut schema = settings.into_generator().into_root_schema_for::<Report>().to_value();

    // Each kind of summary gets a name, and each command its own kinds.
    let mut kinds = schema["$defs"]["Summary"]["anyOf"].take();
    for kind in kinds.as_array_mut().unwrap() {
        if let Some(Value::String(name)) = kind.as_object_mut().unwrap().remove("title") {
            schema["$defs"][&name] = std::mem::replace(kind, reference(&name));
        }
    }
    schema["$defs"]["Summary"]["anyOf"] = kinds;
    let commands = boxhome.get_subcommands().map(Command::get_name).filter(|name| !summaries(name).is_empty());
    let rule = |command| {
        let kinds: Vec<_> = summaries(command).iter().copied().chain(["NoSummary"]).map(reference).collect();
        json!({
            "if": { "properties": { "command": { "const": command } } },
            "then": { "properties": { "summary": { "anyOf": kinds } } },
        })
    };
    schema["allOf"] = commands.map(rule).collect();
    schema["properties"]["schema"]["const"] = Report::new("").schema.into();
    schema
}

pub fn error_codes() -> Vec<(String, ErrorCode)> {
    let schema = schemars::schema_for!(ErrorCode).to_value();
    let names = schema["oneOf"].as_array().unwrap().iter().map(|code| &code["const"]);
    names.map(|name| (name.as_str().unwrap().into(), serde_json::from_value(name.clone()).unwrap())).collect()
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/$defs/{name}") })
}

/// Takes out what only Rust means.
fn for_json(schema: &mut Schema) {
    schema.remove("format");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = without_links(&text.replace("()", "")).replace("`None`", "Null").replace('\n', " ");
    }
    // A field that can be left out is left out, and never null.
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, field) in fields.filter(|(name, _)| !required.contains(&name.as_str().into())) {
        let field = field.as_object_mut().unwrap();
        if let Some(Value::Array(types)) = field.get("type") {
            field.insert("type".into(), types[0].clone());
        } else if let Some(either) = field.remove("anyOf") {
            field.insert("$ref".into(), either[0]["$ref"].clone());
        }
    }
}

/// rustdoc's links become their text.
fn without_links(text: &str) -> String {
    let Some((before, (label, after))) = text.split_once("[`").and_then(|(a, b)| Some((a, b.split_once("`]")?))) else {
        return text.into();
    };
    let after = after.strip_prefix('(').and_then(|target| Some(target.split_once(')')?.1)).unwrap_or(after);
    format!("{before}`{label}`{}", without_links(after))
}
