//! The provider for `daytona:ID`. An id does not show which of Daytona's platforms it is on, so v2 is tried before v0.

use std::cell::Cell;
use std::sync::Mutex;

use boxhome_fs::lock;
use serde_json::{Value, json};

use super::http::{self, Api, encode, field};
use super::provider::{CloudOutput, MAX_OUTPUT_BYTES, Provider, RootAccess, loader_overrides};
use super::request_error::ErrorClass::{self, *};
use super::request_error::{RequestError, Result};
use super::retry::Deadline;
use super::settings;
use crate::route::CloudTarget;
use crate::shell;

const KEY: &str = "DAYTONA_API_KEY";
const JWT: &str = "DAYTONA_JWT_TOKEN";
const V2_URL: &str = "https://api.daytona.com";
const V0_URL: &str = "https://app.daytona.io/api";
/// The time limit of one command. v0's default is only ten seconds.
const COMMAND_TIMEOUT_SECONDS: u64 = 80;
const WAIT_MS: u64 = 30_000;
const MAX_PAGES: usize = 64;

/// A box in Daytona's control plane.
struct DaytonaSandbox {
    control: Api,
    path: String,
    /// The JSON field that holds the box's state, and the API verb that resumes it from a pause.
    state_field: &'static str,
    resume_verb: &'static str,
}

struct DaytonaV2 {
    sandbox: DaytonaSandbox,
    id: String,
    /// The client for the box's toolbox API, with the newest token.
    toolbox: Mutex<Api>,
    user: Option<String>,
}

struct DaytonaV0 {
    sandbox: DaytonaSandbox,
    toolbox: Api,
}

fn classify(_: u16, body: &str) -> Option<ErrorClass> {
    Some(match http::parse(body.as_bytes()).ok()?["code"].as_str()? {
        "SANDBOX_NOT_RUNNING" => Paused,
        "SANDBOX_TRANSITION_IN_PROGRESS" => Transitioning,
        "PROCESS_NOT_FOUND" | "CURSOR_EXPIRED" => BadReply,
        "FILE_ACCESS_DENIED" | "LIMIT_EXCEEDED" => Permanent,
        _ => return None,
    })
}

pub fn connect(target: &CloudTarget, deadline: &Deadline) -> Result<Box<dyn Provider>> {
    let (key, variable) = match (settings::variable(KEY)?, settings::variable(JWT)?) {
        (None, Some(token)) => (token, JWT),
        _ => (settings::required(KEY)?, KEY),
    };
    // These variables belong to SDK 0.x, and are often set to their defaults.
    let old = settings::url_variable("DAYTONA_API_URL")?.or(settings::url_variable("DAYTONA_SERVER_URL")?);
    let old = old.filter(|url| ![V0_URL, V2_URL].contains(&url.as_str()));
    // If the user has set an address, the key is never sent to a default one.
    let v2 = settings::url_variable("DAYTONA_V2_API_URL")?;
    let (v2, v0) = match (v2, settings::url_variable("DAYTONA_V0_API_URL")?.or(old)) {
        (None, None) => (Some(V2_URL.into()), Some(V0_URL.into())),
        named => named,
    };
    let api = |base| Api::new(base, deadline, variable, classify).map(|api| api.with_bearer(&key));
    let jwt = (variable == JWT).then_some(key.as_str());
    let is_elsewhere = |error: &RequestError| matches!(error.class, Missing | Refused(_) | BadSetting);
    let on_v0 = |base, needs_id| connect_v0(api(base)?, jwt.is_some(), needs_id, target);
    match (v2.map(|base| connect_v2(api(base)?, jwt, target)), v0) {
        (Some(Err(first)), Some(base)) if is_elsewhere(&first) || first.class.is_retryable() => {
            // While v2 is failing, accept only an id on v0: a name could mean a different box on each platform.
            let outcome = on_v0(base, first.class.is_retryable());
            // Prefer v2's error if it accepted the key or may know the box.
            let knows_more = !matches!(first.class, Refused(_) | BadSetting);
            outcome.map_err(|second| if knows_more && is_elsewhere(&second) { first } else { second })
        }
        (Some(found), _) => found,
        (None, base) => on_v0(base.unwrap_or_default(), false),
    }
}

impl DaytonaSandbox {
    fn check_state(&self, found: Value) -> Result<Value> {
        let state = field(&found, self.state_field)?;
        let class = match state {
            "running" | "started" => return Ok(found),
            "paused" | "stopped" | "archived" => Paused,
            "deleting" | "deleted" | "destroying" | "destroyed" | "lost" => Missing,
            "failed" | "error" | "build_failed" => Permanent,
            _ => Transitioning,
        };
        Err(class.with(self.control.redact(format!("Daytona gives its state as {state}"))))
    }

    fn check_running(&self) -> Result<()> {
        self.check_state(self.control.get(&self.path)?).map(drop)
    }

    /// Returns the box's JSON record once the box is running.
    fn wait_until_running(&self, needs_id: bool, target: &CloudTarget) -> Result<Value> {
        let verb = Cell::new("start");
        let poll = || {
            let found = self.control.get(&self.path)?;
            if needs_id && found["id"] != *target.name {
                return Err(Missing.with("that is no id"));
            }
            verb.set(if found[self.state_field] == "paused" { self.resume_verb } else { "start" });
            self.check_state(found)
        };
        let nothing = Some(("application/json", &b""[..]));
        let wake = || self.control.call(&format!("{}/{}", self.path, verb.get()), nothing, MAX_OUTPUT_BYTES).map(drop);
        self.control.deadline.wait_until_running(target.may_wake, poll, wake)
    }
}

fn connect_v2(mut control: Api, jwt: Option<&str>, target: &CloudTarget) -> Result<Box<dyn Provider>> {
    if let Some(jwt) = jwt {
        let exchange = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "subject_token": jwt,
            "project_id": settings::required("DAYTONA_PROJECT_ID")?,
        });
        let granted = control.deadline.retry(|| http::parse(&control.post("/auth/token", &exchange)?))?;
        control = control.with_bearer(field(&granted, "access_token")?);
    }
    let path = format!("/sandboxes/{}", encode(&target.name));
    let sandbox = DaytonaSandbox { control, path, state_field: "status", resume_verb: "resume" };
    let found = sandbox.wait_until_running(false, target)?;
    let (id, proxy) = (encode(field(&found, "id")?), field(&found, "toolbox_proxy_url")?.trim_end_matches('/'));
    let url = match proxy.replace("{sandbox_id}", &id).replace("{sandboxId}", &id) {
        url if url != proxy => url,
        url => format!("{url}/{id}"),
    };
    let user = found["user"].as_str().filter(|user| !user.is_empty()).map(Into::into);
    let v2 = DaytonaV2 { toolbox: Mutex::new(sandbox.control.at_named_url(&url)?), sandbox, id, user };
    v2.sandbox.control.deadline.retry(|| v2.renew_token())?;
    Ok(Box::new(v2))
}

fn connect_v0(mut control: Api, is_jwt: bool, needs_id: bool, target: &CloudTarget) -> Result<Box<dyn Provider>> {
    if is_jwt {
        control = control.with_header("x-daytona-organization-id", settings::required("DAYTONA_ORGANIZATION_ID")?);
    }
    let path = format!("/sandbox/{}", encode(&target.name));
    let sandbox = DaytonaSandbox { control, path, state_field: "state", resume_verb: "start" };
    let found = sandbox.wait_until_running(needs_id, target)?;
    let proxy = field(&found, "toolboxProxyUrl")?.trim_end_matches('/');
    let toolbox = sandbox.control.at_named_url(&format!("{proxy}/{}", encode(field(&found, "id")?)))?;
    Ok(Box::new(DaytonaV0 { sandbox, toolbox }))
}

impl DaytonaV2 {
    fn toolbox(&self) -> Api {
        lock(&self.toolbox).clone()
    }

    fn renew_token(&self) -> Result<()> {
        let granted = self.sandbox.control.post(&format!("/sandboxes/{}/access-token", self.id), &json!({}))?;
        let toolbox = self.toolbox().with_bearer(field(&http::parse(&granted)?, "access_token")?);
        *lock(&self.toolbox) = toolbox;
        Ok(())
    }

    /// Makes a toolbox request, and retries with a new token if it is refused. A long copy outlives its token.
    fn with_token<T>(&self, request: impl Fn(&Api) -> Result<T>) -> Result<T> {
        match request(&self.toolbox()) {
            Err(RequestError { class: Refused(_), .. }) => self.renew_token().and_then(|()| request(&self.toolbox())),
            outcome => outcome,
        }
    }
}

impl Provider for DaytonaV2 {
    fn run(&self, argv: &[String], as_root: bool) -> Result<CloudOutput> {
        let mut body = json!({ "argv": argv, "cwd": "/", "stdin": "closed", "keepLogs": "on_exit_ttl" });
        body["timeoutMs"] = (COMMAND_TIMEOUT_SECONDS * 1000).into();
        if as_root {
            (body["user"], body["env"]) = ("root".into(), loader_overrides(true));
        }
        let started =
            self.with_token(|api| http::parse(&api.post(&format!("/processes?waitMs={WAIT_MS}&logs=text"), &body)?))?;
        let process = format!("/processes/{}", encode(field(&started, "id")?));
        let (mut end, mut page) = (started.clone(), started["logs"].clone());
        if started["state"] != "terminal" {
            let wait = format!("{process}/wait?timeoutMs={WAIT_MS}");
            (end, page) = (self.with_token(|api| api.get(&wait))?, Value::Null);
        }
        let mut result = CloudOutput { status: end["exitCode"].as_i64(), ..CloudOutput::default() };
        let mut query = String::new();
        for _ in 0..MAX_PAGES {
            if page.is_null() {
                page = self.with_token(|api| api.get(&format!("{process}/logs?encoding=text{query}")))?;
            }
            // A lost start of the output (`truncatedHead`) is harmless, as the completion record has a digest.
            for frame in page["frames"].as_array().into_iter().flatten() {
                let to = if frame["channel"] == "stderr" { &mut result.stderr } else { &mut result.stdout };
                to.extend(field(frame, "data")?.as_bytes());
            }
            if page["eof"] != false || result.stdout.len() + result.stderr.len() > MAX_OUTPUT_BYTES {
                break;
            }
            query = format!("&cursor={}", encode(field(&page.take(), "nextCursor")?));
        }
        Ok(result)
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.with_token(|api| api.upload(&format!("/files/upload?path={}", encode(path)), &[], "file", bytes)).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        self.with_token(|api| api.download(&format!("/files/download?path={}", encode(path))))
    }

    fn root_access(&self) -> RootAccess {
        self.user.clone().map_or(RootAccess::OnRequest, RootAccess::Granted)
    }

    fn check_running(&self) -> Result<()> {
        self.sandbox.check_running()
    }

    fn redact(&self, text: String) -> String {
        self.toolbox().redact(text)
    }
}

impl Provider for DaytonaV0 {
    fn run(&self, argv: &[String], _: bool) -> Result<CloudOutput> {
        // Daytona feeds the line to a shell, which may be zsh, on its standard input.
        let words: Vec<_> = argv.iter().map(shell::quote_word).collect();
        let line = format!("{} </dev/null", String::from_utf8_lossy(&words.join(&b' ')));
        let body = json!({ "command": line, "cwd": "/", "timeout": COMMAND_TIMEOUT_SECONDS });
        let done = http::parse(&self.toolbox.post("/process/execute", &body)?)?;
        // The status is optional. The completion record shows whether the command ended well.
        let status = done["exitCode"].as_i64().or(done["code"].as_i64()).or(Some(0));
        Ok(CloudOutput { status, stdout: field(&done, "result")?.into(), stderr: Vec::new() })
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.toolbox.upload("/files/bulk-upload", &[("files[0].path", path)], "files[0].file", bytes).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        self.toolbox.download(&format!("/files/download?path={}", encode(path)))
    }

    fn root_access(&self) -> RootAccess {
        RootAccess::BySudo
    }

    fn check_running(&self) -> Result<()> {
        self.sandbox.check_running()
    }

    fn redact(&self, text: String) -> String {
        self.toolbox.redact(text)
    }
}
