use std::time::Duration;

use boxhome_fs::ErrorCode;

use super::cp::{self, CpRequest};
use super::flags::duration;
use super::travel::{box_operand, require_local};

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
