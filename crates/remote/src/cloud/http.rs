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

use super::provider::MAX_OUTPUT_BYTES;
use super::request_error::ErrorClass::{self, *};
use super::request_error::{RequestError, Result, mentions_full_disk};
use super::retry::Deadline;
use super::settings;
use crate::relay::cipher::{self, MAX_SEALED_BYTES};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// How long a connection may be idle. A command in a box prints something well before this.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A server, and the headers of every request to it. It does not implement `Debug`, because the headers hold a key.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    pub deadline: Deadline,
    base: String,
    headers: Vec<(&'static str, String)>,
    secrets: Vec<String>,
    /// The environment variables to name in the error when the key is refused.
    key_variables: &'static str,
    classify: Classifier,
}

/// Classifies an error status and body in the provider's own way.
type Classifier = fn(u16, &str) -> Option<ErrorClass>;
/// A media type, and the content.
pub type HttpBody<'a> = (&'a str, &'a [u8]);

/// Percent-encodes text as one path segment or one query value.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes).map_err(|_| BadReply.with("a reply is not JSON"))
}

pub fn field<'a>(reply: &'a Value, name: &str) -> Result<&'a str> {
    reply[name].as_str().ok_or_else(|| BadReply.with(format!("a reply has no `{name}`")))
}

/// The longest delay that a response asks for, in seconds or as a date. Daytona v0 appends the name of the limit to the
/// header's name, and v2 puts the delay in the body.
fn retry_after(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let wait = |text: &str| {
        let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
    };
    let in_headers = headers.iter().filter(|(name, _)| name.as_str().starts_with("retry-after"));
    let in_body = [
        body["retry_after_seconds"].as_u64().map(Duration::from_secs),
        body["retryAfterMs"].as_u64().map(Duration::from_millis),
    ];
    in_headers.map(|(_, value)| wait(value.to_str().ok()?.trim())).chain(in_body).flatten().max()
}

impl Api {
    pub fn new(base: String, deadline: &Deadline, key_variables: &'static str, classify: Classifier) -> Result<Self> {
        resolver::use_builtin_nss_only();
        #[allow(
            deprecated,
            reason = "the alternative, aws-lc, is a second crypto library beside the one that seals chunks"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto);
        let tls = tls.root_certs(settings::root_certificates()?).build();
        // Redirects are not followed, so that the key cannot be sent elsewhere.
        let config = Agent::config_builder().tls_config(tls).max_redirects(0).http_status_as_error(false);
        let config = config.timeout_per_read(Some(STALL_TIMEOUT)).timeout_per_write(Some(STALL_TIMEOUT));
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT));
        let agent = config.user_agent(concat!("boxhome/", env!("CARGO_PKG_VERSION"))).build().new_agent();
        let (deadline, headers, secrets) = (deadline.clone(), Vec::new(), Vec::new());
        Ok(Self { agent, deadline, base, headers, secrets, key_variables, classify })
    }

    /// A client with the same connections and headers for a `url` that this server named. It never downgrades from TLS.
    pub fn at_named_url(&self, url: &str) -> Result<Self> {
        let base = settings::base_url(url).filter(|base| base.starts_with("https:") || self.base.starts_with("http:"));
        let base = base.ok_or(Permanent.with("the provider named an address for the box that is not https://"))?;
        Ok(self.clone().with_base(base))
    }

    /// Switches to an address that the user has set, which is not checked.
    pub fn with_base(self, base: String) -> Self {
        Self { base, ..self }
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self
    }

    pub fn with_header(self, name: &'static str, value: impl Into<String>) -> Self {
        let mut api = self.without_header(name);
        api.headers.push((name, value.into()));
        api
    }

    pub fn with_key(mut self, name: &'static str, prefix: &str, key: &str) -> Self {
        self.secrets.extend(Some(key.into()).filter(|_| !key.is_empty()));
        self.with_header(name, format!("{prefix}{key}"))
    }

    pub fn with_bearer(self, token: &str) -> Self {
        self.with_key("authorization", "Bearer ", token)
    }

    pub fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "[key]").replace(&encode(secret), "[key]"))
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        parse(&self.call(path, None, MAX_OUTPUT_BYTES)?)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Vec<u8>> {
        self.call(path, Some(("application/json", body.to_string().as_bytes())), MAX_OUTPUT_BYTES)
    }

    pub fn download(&self, path: &str) -> Result<Vec<u8>> {
        self.call(path, None, MAX_SEALED_BYTES)
    }

    /// Posts a form whose last field is a file.
    pub fn upload(&self, path: &str, fields: &[(&str, &str)], name: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let boundary = format!("{:032x}", cipher::random()?);
        let part = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let fields: String = fields.iter().map(|(name, value)| part(name) + "\r\n\r\n" + value + "\r\n").collect();
        let head = fields + &part(name) + "; filename=\"chunk\"\r\nContent-Type: application/octet-stream\r\n\r\n";
        let form = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        self.call(path, Some((&format!("multipart/form-data; boundary={boundary}"), &form)), MAX_OUTPUT_BYTES)
    }

    /// Sends a GET, or a POST if there is a body. Returns the response body. An error status, or more than `limit`
    /// bytes, is an error.
    pub fn call(&self, path: &str, body: Option<HttpBody<'_>>, limit: usize) -> Result<Vec<u8>> {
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
                let mut error = self.status_error(head.status.as_u16(), &bytes);
                if error.class.is_retryable() && head.headers.get("should-retry").is_some_and(|value| value == "false")
                {
                    error.class = Permanent;
                }
                error.retry_after = retry_after(&head.headers, &parse(&bytes).unwrap_or_default());
                Err(error)
            }
            Ok(size) if size > limit => {
                Err(BadReply.with(format!("a reply is over {}", text::byte_size(limit as u64))))
            }
            Ok(_) => Ok(bytes),
            Err(error) => Err(BadReply.with(format!("a reply was cut: {}", text::error_reason(&error)))),
        }
    }

    fn send(&self, request: Builder, body: impl AsSendBody) -> Result<Response<ureq::Body>> {
        let invalid = |_| Permanent.with("the provider gave a name or a token that cannot be sent");
        let request = request.body(body).map_err(invalid)?;
        let proxy = settings::proxy(request.uri())?;
        let via = proxy.as_ref().map(|proxy| format!(", through the proxy {}", proxy.host())).unwrap_or_default();
        let request =
            self.agent.configure_request(request).proxy(proxy).timeout_global(Some(self.deadline.remaining()?));
        self.agent.run(request.build()).map_err(|error| self.transport_error(&error, &via))
    }

    fn host(&self) -> String {
        self.base.parse::<Uri>().ok().and_then(|uri| uri.host().map(Into::into)).unwrap_or_default()
    }

    fn transport_error(&self, error: &ureq::Error, via: &str) -> RequestError {
        let host = self.host();
        let inner = if let ureq::Error::Io(error) = error { error.get_ref() } else { None };
        let why = if let ureq::Error::Io(error) = error { text::error_reason(error) } else { error.to_string() };
        if matches!(error, ureq::Error::Rustls(_)) || inner.is_some_and(|inner| inner.is::<rustls::Error>()) {
            let remedy = "if a private authority signs for it, name that one's certificate in SSL_CERT_FILE";
            return Permanent.with(format!("TLS with {host} failed: {why}; {remedy}"));
        }
        NoReply.with(self.redact(format!("{host}{via}: {why}")))
    }

    /// Classifies an error, whether it came as an HTTP status or at the end of a stream.
    pub fn status_error(&self, status: u16, body: &[u8]) -> RequestError {
        let (text, json) = (String::from_utf8_lossy(body), parse(body).unwrap_or_default());
        let message =
            [&json["message"], &json["error"]["message"]].into_iter().find_map(Value::as_str).unwrap_or(&text);
        let class = (self.classify)(status, &text).unwrap_or(match status {
            300..=399 => {
                return Permanent.with(format!("{} redirects, and no key is sent elsewhere", self.host()));
            }
            401 | 403 => Refused(self.key_variables),
            413 => TooLarge,
            429 => RateLimited,
            _ if status == 507 || mentions_full_disk(&text) => Full,
            404 | 410 => Missing,
            408 | 500 | 502.. => Transient,
            _ => Permanent,
        });
        class.with(self.redact(format!("{} says {status}: {message}", self.host())))
    }
}
