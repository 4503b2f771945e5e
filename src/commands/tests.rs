use std::time::Duration;

use boxhome_fs::ErrorCode;
use clap::CommandFactory;

use super::cp::{self, CpRequest};
use super::flags::duration;
use super::travel::{box_operand, require_local};
use crate::entry::Cli;
use crate::help::GROUPS;

#[test]
fn a_time_is_read_in_any_unit_and_case_and_must_be_above_zero() {
    for (text, milliseconds) in [("30", 30_000), ("500ms", 500), (" 1.5 S ", 1500), ("2m", 120_000), ("1H", 3_600_000)]
    {
        assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
    }
    for text in ["", "0", "-1", "soon", "5d", "nan", "1e99"] {
        assert!(duration(text).is_err(), "{text}");
    }
}

#[test]
fn operands_of_cp_that_cannot_mean_a_copy_are_refused() {
    for (sources, destination, delete, words) in [
        (&[][..], "b", false, "nothing to copy"),
        (&["-", "a"], "b", false, "the only source"),
        (&["-"], "-", false, "both the source and the destination"),
        (&["a", "docker:dev:b"], "c", false, "not on one machine"),
        (&["a"], "-", true, "--delete needs a directory"),
        (&["a"], "docker:dev:", true, "is a variable unset?"),
    ] {
        let sources = sources.iter().map(Into::into).collect();
        let error = cp::spec(&CpRequest { sources, destination: destination.into(), delete, ..CpRequest::default() })
            .err()
            .unwrap();
        assert!(error.code == ErrorCode::Usage && error.message.contains(words), "{error}");
    }
}

#[test]
fn a_copy_between_boxes_names_the_source_first() {
    let request =
        CpRequest { sources: vec!["ssh:vm:a".into()], destination: "docker:dev:b".into(), ..CpRequest::default() };
    let boxes: Vec<_> = cp::spec(&request).unwrap().boxes().iter().map(ToString::to_string).collect();
    assert_eq!(boxes, ["ssh:vm", "docker:dev"]);
}

#[test]
fn swapped_operands_of_push_and_pull_get_the_right_form() {
    assert_eq!(box_operand("docker:dev:/w".as_ref()).unwrap().1.to_str(), Some("/w"));
    assert!(box_operand("app".as_ref()).unwrap_err().message.contains("as in docker:NAME:app"));
    assert!(require_local("app".as_ref(), "push DIR BOX:DIR").is_ok());
    let error = require_local("docker:dev:/w".as_ref(), "push DIR BOX:DIR").unwrap_err();
    assert!(error.message.contains("write `boxhome push DIR BOX:DIR`"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_help_has_each_command_in_one_group_with_examples_that_parse() {
    let examples: Vec<_> = GROUPS.iter().flat_map(|group| group.examples).collect();
    let mut boxhome = Cli::command().disable_help_subcommand(true);
    boxhome.build();
    let names: Vec<_> = boxhome.get_subcommands().map(|command| command.get_name()).collect();
    assert_eq!(examples.iter().map(|example| example.split(' ').next().unwrap()).collect::<Vec<_>>(), names);
    for example in examples {
        let words: Vec<_> = format!("boxhome {example}").split(' ').map(Into::into).collect();
        assert!(Cli::read(&words).is_ok(), "{example}");
    }
    for command in boxhome.get_subcommands() {
        assert!(command.get_after_help().unwrap().to_string().contains("Examples:"), "{}", command.get_name());
    }
}
