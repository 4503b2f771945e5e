//! Runs `audit`, in this process and with the caller's rights.

use std::cmp::Reverse;

use super::remedy;
use super::session::Session;
use crate::model::audit::AuditRequest;
use crate::model::report::{Report, Summary};
use crate::model::request::Options;

/// Finds in an image what the agent will not be able to write, and what it could replace.
///
/// It needs no root, runs nothing of the image, and extracts nothing.
pub fn audit(request: &AuditRequest) -> Report {
    let AuditRequest { user, config, profiles, exclude, .. } = request.clone();
    let options = Options { user, config, profiles, exclude, ..Options::default() };
    let audited = Session::without_contract(&options).and_then(|session| {
        crate::commands::audit::audit(request, &options, &session.view, &session.loaded.environment)
    });
    match audited {
        Ok(mut audited) => {
            audited.findings.sort_by_key(|finding| Reverse(finding.severity));
            Report {
                ok: audited.findings.iter().all(|finding| finding.severity < request.fail_on),
                user: Some(remedy::user(audited.user, audited.because.into())),
                findings: audited.findings,
                summary: Summary::Audit(audited.summary),
                ..Report::new("audit")
            }
        }
        Err(error) => Report::failed("audit", error),
    }
}
