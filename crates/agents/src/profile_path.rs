//! Where a path that a profile names lies on this side.

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, Error, ErrorCode};

/// Expands a template such as `{state}/config.toml`, with this side's home and environment.
pub fn profile_path(site: &Endpoint<'_>, profile: &str, template: &str) -> Result<AbsPath, Error> {
    let profile = Profile::named(profile).map_err(|why| ErrorCode::Usage.error(why))?;
    profile.resolve_template(template, site.environment, site.home.as_ref()).ok_or_else(|| site.no_home_error())
}
