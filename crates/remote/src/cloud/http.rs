//! The HTTP client for providers' APIs.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use boxhome_fs::text;
use boxhome_sys::resolver;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::request::Builder;
use ureq::http::{HeaderMap, Method, Request, Response, Uri};
use ureq::tls::TlsConfig;
use ureq::{Agent, AsSendBody};

use super::trouble::{Clock, Kind, Trouble, tells_of_no_room};
use super::{MOST_OUTPUT_BYTES, settings};
use crate::relay::seal::{self, MOST_SEALED_BYTES};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// How long a connection may be idle. A command in a box prints something well before this.
const SILENCE: Duration = Duration::from_secs(90);
const TIME_TO_CONNECT: Duration = Duration::from_secs(15);

/// A server, and the headers of every request to it. It does not implement `Debug`, because the headers hold a key.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    clock: Clock,
    base: String,
    headers: Vec<(&'static str, String)>,
    secrets: Vec<String>,
    /// The environment variables to name in the error when the key is refused.
    keys: &'static str,
    /// Classifies an error status and body in the provider's own way.
    classify: fn(u16, &str) -> Option<Kind>,
}

/// A media type, and the content.
pub type Body<'a> = (&'a str, &'a [u8]);

/// Percent-encodes text as one path segment or one query value.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn parse(bytes: &[u8]) -> Result<Value, Trouble> {
    serde_json::from_slice(bytes).map_err(|_| Kind::Garbled.with("a reply is not JSON"))
}

pub fn field<'a>(reply: &'a Value, name: &str) -> Result<&'a str, Trouble> {
    reply[name].as_str().ok_or_else(|| Kind::Garbled.with(format!("a reply has no `{name}`")))
}

/// The longest delay that a response asks for, in seconds or as a date. Daytona v0 appends the name of the limit to the
/// header's name, and v2 puts the delay in the body.
fn retry_after(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let wait = |text: &str| {
        let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
    };
    let asked = headers.iter().filter(|(name, _)| name.as_str().starts_with("retry-after"));
    let in_body = [
        body["retry_after_seconds"].as_u64().map(Duration::from_secs),
        body["retryAfterMs"].as_u64().map(Duration::from_millis),
    ];
    asked.map(|(_, value)| wait(value.to_str().ok()?.trim())).chain(in_body).flatten().max()
}

impl Api {
    pub fn new(
        base: String,
        clock: &Clock,
        keys: &'static str,
        classify: fn(u16, &str) -> Option<Kind>,
    ) -> Result<Self, Trouble> {
        resolver::keep_to_files_and_dns();
        #[allow(
            deprecated,
            reason = "the alternative, aws-lc, is a second crypto library beside the one that seals chunks"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).root_certs(settings::roots()?).build();
        // Redirects are not followed, so that the key cannot be sent elsewhere.
        let config = Agent::config_builder().tls_config(tls).max_redirects(0).http_status_as_error(false);
        let config = config.timeout_per_read(Some(SILENCE)).timeout_per_write(Some(SILENCE));
        let config = config.timeout_connect(Some(TIME_TO_CONNECT));
        let agent = config.user_agent(concat!("boxhome/", env!("CARGO_PKG_VERSION"))).build().new_agent();
        Ok(Self { agent, clock: clock.clone(), base, headers: Vec::new(), secrets: Vec::new(), keys, classify })
    }

    /// A client with the same connections and headers for a `url` that this server named. It never downgrades from TLS.
    pub fn at(&self, url: &str) -> Result<Self, Trouble> {
        let base = settings::base(url).filter(|base| base.starts_with("https:") || self.base.starts_with("http:"));
        let base = base.ok_or(Kind::Lasting.with("the provider named an address for the box that is not https://"))?;
        Ok(self.clone().moved_to(base))
    }

    /// Switches to an address that the user has set, which is not checked.
    pub fn moved_to(self, base: String) -> Self {
        Self { base, ..self }
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self
    }

    pub fn with(self, name: &'static str, value: impl Into<String>) -> Self {
        let mut api = self.without(name);
        api.headers.push((name, value.into()));
        api
    }

    pub fn with_key(mut self, name: &'static str, prefix: &str, key: &str) -> Self {
        self.secrets.extend(Some(key.into()).filter(|_| !key.is_empty()));
        self.with(name, format!("{prefix}{key}"))
    }

    pub fn with_bearer(self, token: &str) -> Self {
        self.with_key("authorization", "Bearer ", token)
    }

    pub fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "[key]").replace(&encode(secret), "[key]"))
    }

    pub fn get(&self, path: &str) -> Result<Value, Trouble> {
        parse(&self.call(path, None, MOST_OUTPUT_BYTES)?)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Vec<u8>, Trouble> {
        self.call(path, Some(("application/json", body.to_string().as_bytes())), MOST_OUTPUT_BYTES)
    }

    pub fn download(&self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.call(path, None, MOST_SEALED_BYTES)
    }

    /// Posts a form whose last field is a file.
    pub fn upload(&self, path: &str, fields: &[(&str, &str)], name: &str, bytes: &[u8]) -> Result<Vec<u8>, Trouble> {
        let boundary = format!("{:032x}", seal::random()?);
        let part = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let fields: String = fields.iter().map(|(name, value)| part(name) + "\r\n\r\n" + value + "\r\n").collect();
        let head = fields + &part(name) + "; filename=\"chunk\"\r\nContent-Type: application/octet-stream\r\n\r\n";
        let form = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        self.call(path, Some((&format!("multipart/form-data; boundary={boundary}"), &form)), MOST_OUTPUT_BYTES)
    }

    /// Sends a GET, or a POST if there is a body. Returns the response body. An error status, or more than `limit`
    /// bytes, is an error.
    pub fn call(&self, path: &str, body: Option<Body<'_>>, limit: usize) -> Result<Vec<u8>, Trouble> {
        let request = Request::builder().uri(format!("{}{path}", self.base));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let (head, content) = match body {
            Some((kind, bytes)) => self.send(request.method(Method::POST).header("content-type", kind), bytes),
            None => self.send(request, ()),
        }?
        .into_parts();
        let mut bytes = Vec::with_capacity(content.content_length().unwrap_or(0).min(limit as u64) as usize + 1);
        let read = content.into_reader().take(limit as u64 + 1).read_to_end(&mut bytes);
        match read {
            _ if !head.status.is_success() => {
                let Trouble { kind, detail, .. } = self.refusal(head.status.as_u16(), &bytes);
                let is_final = head.headers.get("should-retry").is_some_and(|value| value == "false");
                let kind = if is_final && kind.may_pass() { Kind::Lasting } else { kind };
                Err(Trouble {
                    kind,
                    detail,
                    retry_after: retry_after(&head.headers, &parse(&bytes).unwrap_or_default()),
                })
            }
            Ok(size) if size > limit => {
                Err(Kind::Garbled.with(format!("a reply is over {}", text::bytes(limit as u64))))
            }
            Ok(_) => Ok(bytes),
            Err(error) => Err(Kind::Garbled.with(format!("a reply was cut: {}", text::reason(&error)))),
        }
    }

    fn send(&self, request: Builder, body: impl AsSendBody) -> Result<Response<ureq::Body>, Trouble> {
        let unfit = |_| Kind::Lasting.with("the provider gave a name or a token that cannot be sent");
        let request = request.body(body).map_err(unfit)?;
        let proxy = settings::proxy(request.uri())?;
        let by = proxy.as_ref().map(|proxy| format!(", through the proxy {}", proxy.host())).unwrap_or_default();
        let request = self.agent.configure_request(request).proxy(proxy).timeout_global(Some(self.clock.left()?));
        self.agent.run(request.build()).map_err(|error| self.failure(&error, &by))
    }

    fn host(&self) -> String {
        self.base.parse::<Uri>().ok().and_then(|uri| uri.host().map(Into::into)).unwrap_or_default()
    }

    fn failure(&self, error: &ureq::Error, by: &str) -> Trouble {
        let host = self.host();
        let inner = if let ureq::Error::Io(error) = error { error.get_ref() } else { None };
        let why = if let ureq::Error::Io(error) = error { text::reason(error) } else { error.to_string() };
        if matches!(error, ureq::Error::Rustls(_)) || inner.is_some_and(|inner| inner.is::<rustls::Error>()) {
            let remedy = "if a private authority signs for it, name that one's certificate in SSL_CERT_FILE";
            return Kind::Lasting.with(format!("TLS with {host} failed: {why}; {remedy}"));
        }
        Kind::Dropped.with(self.redact(format!("{host}{by}: {why}")))
    }

    /// Classifies an error, whether it came as an HTTP status or at the end of a stream.
    pub fn refusal(&self, status: u16, body: &[u8]) -> Trouble {
        let (text, json) = (String::from_utf8_lossy(body), parse(body).unwrap_or_default());
        let words = [&json["message"], &json["error"]["message"]].into_iter().find_map(Value::as_str).unwrap_or(&text);
        let kind = (self.classify)(status, &text).unwrap_or(match status {
            300..=399 => return Kind::Lasting.with(format!("{} redirects, and no key is sent elsewhere", self.host())),
            401 | 403 => Kind::Refused(self.keys),
            413 => Kind::TooLarge,
            429 => Kind::Limited,
            _ if status == 507 || tells_of_no_room(&text) => Kind::Full,
            404 | 410 => Kind::Missing,
            408 | 500 | 502.. => Kind::Passing,
            _ => Kind::Lasting,
        });
        kind.with(self.redact(format!("{} says {status}: {words}", self.host())))
    }
}
