//! Looks up profiles, and the paths that they name on this side.

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, Error, ErrorCode};

pub fn named_profile(name: &str) -> Result<&'static Profile, Error> {
    Profile::named(name).map_err(|why| ErrorCode::Usage.error(why))
}

/// Expands a template such as `{state}/config.toml`, with this side's home and environment.
pub fn profile_path(endpoint: &Endpoint<'_>, profile: &str, template: &str) -> Result<AbsPath, Error> {
    let path = named_profile(profile)?.resolve_template(template, endpoint.environment, endpoint.tool_home().as_ref());
    path.ok_or_else(|| endpoint.no_home_error())
}
