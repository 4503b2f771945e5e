//! Where a path that a profile names lies on this side.

use boxhome_copy::Site;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, Error, ErrorCode};

/// Expands a template such as `{state}/config.toml`, with this side's home and environment.
pub fn profile_path(site: &Site<'_>, profile: &str, template: &str) -> Result<AbsPath, Error> {
    let profile = Profile::named(profile).map_err(|why| ErrorCode::Usage.because(why))?;
    profile.place(template, site.environment, site.home.as_ref()).ok_or_else(|| site.homeless())
}
