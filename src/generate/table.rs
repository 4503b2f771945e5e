//! The commands, their flags and the exit statuses, as data for the bindings and the promises.

use std::any::TypeId;
use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use boxhome_fs::lookup::{EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, EXIT_NOT_STARTED};
use clap::{Arg, ArgAction, Command};
use serde_json::{Map, Value, json};

use super::report;

pub fn table(boxhome: &Command) -> Value {
    let errors = report::error_codes().into_iter().map(|(name, code)| (name, code.exit_status()));
    let launches =
        [("not-started", EXIT_NOT_STARTED), ("not-executable", EXIT_NOT_EXECUTABLE), ("not-found", EXIT_NOT_FOUND)];
    let statuses = errors.chain(launches.map(|(name, status)| (name.into(), status)));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "commands": commands(boxhome, &[]),
        "statuses": statuses.map(|(name, status)| (name, status.into())).collect::<Map<_, _>>(),
    })
}

/// Those that can be run, so `daemon status` and not `daemon`.
fn commands(command: &Command, words: &[&str]) -> Vec<Value> {
    if command.has_subcommands() {
        let below = |inner: &Command| commands(inner, &[words, &[inner.get_name()]].concat());
        return command.get_subcommands().flat_map(below).collect();
    }
    let flags = command.get_arguments().filter(|flag| !flag.is_positional() && flag.get_id() != "help");
    let summaries = crate::commands::summaries(words[0]);
    vec![json!({
        "words": words,
        "about": command.get_about().map(ToString::to_string),
        "operands": command.get_positionals().map(argument).collect::<Vec<_>>(),
        "flags": flags.map(argument).collect::<Vec<_>>(),
        "summary": summaries.first(),
        "has_fleets": summaries.contains(&"FleetSummary"),
    })]
}

fn argument(argument: &Arg) -> Value {
    let choices: Vec<_> = argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let takes_value = argument.get_action().takes_values();
    // A flag whose value can be left out is a switch that also has choices.
    let is_switch = !takes_value
        || (argument.is_require_equals_set() && argument.get_num_args().is_some_and(|count| count.min_values() == 0));
    json!({
        "name": argument.get_long().unwrap_or(argument.get_id().as_str()),
        "short": argument.get_short(),
        "aliases": argument.get_all_aliases().unwrap_or_default(),
        "help": argument.get_help().map(ToString::to_string),
        "kind": if is_switch { "switch" } else { kind(argument) },
        "choices": if takes_value { choices } else { Vec::new() },
        "default": argument.get_default_values().first().filter(|_| !is_switch).and_then(|value| value.to_str()),
        "is_required": argument.is_required_set(),
        "is_repeatable": matches!(argument.get_action(), ArgAction::Append),
        "is_command": argument.is_last_set() || argument.is_trailing_var_arg_set(),
    })
}

fn kind(argument: &Arg) -> &'static str {
    let is_one_of = |types: &[TypeId]| types.iter().any(|&one| argument.get_value_parser().type_id() == one);
    let label = argument.get_value_names().and_then(<[_]>::first).map_or("", |label| label.as_str());
    if label == "N" || label.starts_with("USER") || label.contains("UID") {
        if is_one_of(&[TypeId::of::<NonZeroUsize>(), TypeId::of::<NonZeroU32>()]) { "count" } else { "id" }
    } else if is_one_of(&[TypeId::of::<Duration>()]) {
        "time"
    } else if is_one_of(&[TypeId::of::<PathBuf>(), TypeId::of::<OsString>()]) {
        "path"
    } else {
        "text"
    }
}
