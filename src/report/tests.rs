use boxhome_fs::{AbsPath, Advice, Code, ErrorCode, Fault, Severity};

use super::*;

fn finding(severity: Severity, path: &str) -> Finding {
    let fault = Fault::warning(
        Code::WrongOwner,
        &AbsPath::new(path).unwrap(),
        "what".into(),
        "why".into(),
        Advice::for_root("chown it"),
    );
    Finding::new(&fault.with_severity(severity))
}

fn decided(severities: &[Severity], fail_on: Option<Severity>) -> Report {
    let findings = severities.iter().map(|&severity| finding(severity, "/a")).collect();
    let mut report = Report { findings, ..Report::new("doctor") };
    report.decide(fail_on);
    report
}

#[test]
fn a_finding_fails_the_run_from_the_chosen_severity_up() {
    use Severity::{Error, Warning};
    for (severities, fail_on, status) in [
        (&[][..], Some(Warning), 0),
        (&[Warning], Some(Error), 0),
        (&[Warning], Some(Warning), 1),
        (&[Warning, Error], Some(Error), 1),
        (&[Error], None, 0),
    ] {
        let report = decided(severities, fail_on);
        assert_eq!((report.ok, report.exit_status()), (status == 0, status), "{severities:?} {fail_on:?}");
        assert!(report.findings.is_sorted_by(|one, next| one.severity >= next.severity));
    }
}

#[test]
fn an_error_fails_the_run_with_the_status_of_its_code() {
    for (code, status) in [(ErrorCode::Io, 1), (ErrorCode::Usage, 2), (ErrorCode::Unreachable, 3)] {
        let report = Report::failed("fix", code.error("no"));
        assert_eq!((report.ok, report.exit_status()), (false, status));
    }
}

#[test]
fn a_fleet_has_the_worst_status_of_its_boxes() {
    let boxes = vec![
        decided(&[], None),
        Report::failed("doctor", ErrorCode::Timeout.error("late")),
        decided(&[Severity::Error], Some(Severity::Error)),
    ];
    let mut fleet = Report { boxes, ..Report::new("doctor") };
    fleet.decide(None);
    assert_eq!((fleet.ok, fleet.exit_status()), (false, 3));
}

#[test]
fn why_has_the_status_of_its_command() {
    for status in [0, 42] {
        let mut report =
            Report { summary: Summary::Why(WhySummary { status, ..WhySummary::default() }), ..Report::new("why") };
        report.decide(None);
        assert_eq!((report.ok, report.exit_status()), (status == 0, status));
    }
}

#[test]
fn json_has_the_bytes_of_a_path_that_is_not_utf8_and_no_lossy_command() {
    let odd = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"/a\xff");
    let mut found = Finding { blocker: odd.into(), ..finding(Severity::Error, "/a") };
    found.remedy.command = Some(vec!["chmod".into(), odd.into()]);
    let json = serde_json::to_value(&found).unwrap();
    assert_eq!((json["blocker_base64"].as_str(), json.get("path_base64")), (Some("L2H/"), None));
    assert!(json["remedy"]["command"].is_null());
}

#[test]
fn a_quiet_report_has_only_what_fails_and_no_last_line() {
    let report = decided(&[Severity::Warning, Severity::Error], Some(Severity::Error));
    let render = |threshold| human::report(&report, threshold, |_, phrases| format!("last{}", phrases.counts));
    assert!(render(None).contains("warning[wrong-owner]") && render(None).ends_with("last; 1 error; 1 warning"));
    let quiet = render(Some(Severity::Error));
    assert!(quiet.contains("error[wrong-owner]") && !quiet.contains("warning") && !quiet.contains("last"));
}

#[test]
fn sarif_of_a_run_that_failed_has_no_empty_list_of_results() {
    let results =
        |report| sarif::log(&report)["runs"][0].get("results").map(|results| results.as_array().unwrap().len());
    assert_eq!(results(Report::failed("audit", ErrorCode::BadArchive.error("cut"))), None);
    assert_eq!(results(decided(&[], None)), Some(0));
    assert_eq!(results(decided(&[Severity::Error], None)), Some(1));
}

#[test]
fn the_output_flags_are_found_in_a_command_line_that_does_not_parse() {
    for (line, is_json, file) in [
        ("fix --bad --json", true, None),
        ("fix --format=SARIF --report out", true, Some("out")),
        ("fix --report --json", true, None),
        ("why --bad -- tool --json --report=out", false, None),
    ] {
        let flags = OutputFlags::guess(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert_eq!((flags.is_json(), flags.report), (is_json, file.map(Into::into)), "{line}");
    }
}
