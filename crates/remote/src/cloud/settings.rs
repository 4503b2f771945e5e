//! Reads the environment variables that give a provider's address, proxy, certificates and key.

use std::{env, fs};

use boxhome_fs::{escape, text};
use ureq::Proxy;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts};

use super::request_error::ErrorClass::*;
use super::request_error::Result;

/// Reads a variable, without the whitespace that pasting or a file adds around it. An empty value counts as unset.
pub fn variable(name: &str) -> Result<Option<String>> {
    env::var_os(name).map_or(Ok(None), |value| clean_value(name, &value.to_string_lossy()))
}

pub fn clean_value(name: &str, value: &str) -> Result<Option<String>> {
    match value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') {
        value if value.bytes().all(|byte| byte.is_ascii_graphic()) => Ok((!value.is_empty()).then(|| value.into())),
        _ => Err(BadSetting.with(format!("{name} has a space, a line break or a letter that is not ASCII in it"))),
    }
}

pub fn required(name: &str) -> Result<String> {
    variable(name)?.ok_or_else(|| BadSetting.with(format!("{name} is not set; export it")))
}

/// Reads a variable that holds a base URL.
pub fn url_variable(name: &str) -> Result<Option<String>> {
    let checked = |url: String| {
        let invalid = || BadSetting.with(format!("{name} is no http:// or https:// address without a query"));
        base_url(&url).ok_or_else(invalid)
    };
    variable(name)?.map(checked).transpose()
}

/// Normalizes an http or https URL, and removes its trailing slash. `None` for anything else.
pub fn base_url(url: &str) -> Option<String> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.query().is_none())?;
    let (scheme, authority) = (uri.scheme_str()?.to_lowercase(), uri.authority()?);
    let path = uri.path().trim_end_matches('/');
    ["http", "https"].contains(&scheme.as_str()).then(|| format!("{scheme}://{authority}{path}"))
}

/// Mozilla's root certificates, unless `SSL_CERT_FILE` names others.
pub fn root_certificates() -> Result<RootCerts> {
    let Some(path) = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) else { return Ok(RootCerts::WebPki) };
    let invalid = |why: String| BadSetting.with(format!("cannot use SSL_CERT_FILE, {}: {why}", escape(&path)));
    let pem = fs::read(&path).map_err(|error| invalid(text::error_reason(&error)))?;
    let certificate = |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
    let found: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
    if found.is_empty() { Err(invalid("it holds no PEM certificate".into())) } else { Ok(found.into()) }
}

/// Chooses the proxy for a URL as curl and the providers' SDKs do. ureq's own choice ignores the scheme and the domain,
/// and skips a value that it cannot parse.
pub fn proxy(to: &Uri) -> Result<Option<Proxy>> {
    let set = |name: String| Some((env::var(&name).ok().filter(|value| !value.trim().is_empty())?, name));
    let either_case = |name: &str| set(name.into()).or_else(|| set(name.to_uppercase()));
    let found = either_case(&format!("{}_proxy", to.scheme_str().unwrap_or_default()));
    let Some((value, name)) = found.or_else(|| either_case("all_proxy")) else { return Ok(None) };
    if either_case("no_proxy").is_some_and(|(list, _)| is_listed(to, &list)) {
        return Ok(None);
    }
    // The value may contain a password, so the error does not show it.
    let invalid = |_| BadSetting.with(format!("{name} is no proxy's address; write it as http://HOST:PORT"));
    Proxy::new(value.trim()).map(Some).map_err(invalid)
}

fn is_listed(to: &Uri, list: &str) -> bool {
    let host = to.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let names = [format!(".{host}"), format!(".{host}:{}", to.port_u16().unwrap_or(443))];
    list.to_lowercase().split([',', ' ']).any(|entry| {
        let domain = format!(".{}", entry.trim().trim_start_matches(['*', '.']));
        entry.trim() == "*" || names.iter().any(|name| name.ends_with(&domain))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_a_domain_and_all_below_it() {
        let is_direct = |list| is_listed(&Uri::from_static("https://api.cloud.test/path"), list);
        assert!(["*", "a, CLOUD.test", ".cloud.test", "*.cloud.test", "api.cloud.test:443"].into_iter().all(is_direct));
        assert!(!["oud.test", "api", "a,,b,", "api.cloud.test:80"].into_iter().any(is_direct));
    }
}
