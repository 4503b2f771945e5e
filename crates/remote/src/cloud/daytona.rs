//! The provider for `daytona:ID`. An id does not show which of Daytona's platforms it is on, so v2 is tried before v0.

use std::cell::Cell;
use std::sync::Mutex;

use boxhome_fs::lock;
use serde_json::{Value, json};

use super::http::{self, Api, encode, field};
use super::trouble::{Clock, Kind, Trouble};
use super::{Access, MOST_OUTPUT_BYTES, Provider, Ran, Root, settings};
use crate::engine::without_loaders;
use crate::shell;

const KEY: &str = "DAYTONA_API_KEY";
const JWT: &str = "DAYTONA_JWT_TOKEN";
const V2_URL: &str = "https://api.daytona.com";
const V0_URL: &str = "https://app.daytona.io/api";
/// The time limit of one command. v0's default is only ten seconds.
const SECONDS: u64 = 80;
const WAIT_MS: u64 = 30_000;
const MOST_PAGES: usize = 64;

type Found = Result<Box<dyn Provider>, Trouble>;

/// A box in Daytona's control plane.
struct Record {
    control: Api,
    path: String,
    /// The JSON field that holds the box's state, and the API verb that resumes it from a pause.
    key: &'static str,
    resume: &'static str,
}

struct V2 {
    record: Record,
    id: String,
    /// The client for the box's toolbox API, with the newest token.
    toolbox: Mutex<Api>,
    user: Option<String>,
}

struct V0 {
    record: Record,
    toolbox: Api,
}

fn classify(_: u16, body: &str) -> Option<Kind> {
    Some(match http::parse(body.as_bytes()).ok()?["code"].as_str()? {
        "SANDBOX_NOT_RUNNING" => Kind::Paused,
        "SANDBOX_TRANSITION_IN_PROGRESS" => Kind::Changing,
        "PROCESS_NOT_FOUND" | "CURSOR_EXPIRED" => Kind::Garbled,
        "FILE_ACCESS_DENIED" | "LIMIT_EXCEEDED" => Kind::Lasting,
        _ => return None,
    })
}

pub fn connect(access: &Access, clock: &Clock) -> Found {
    let (key, variable) = match (settings::variable(KEY)?, settings::variable(JWT)?) {
        (None, Some(token)) => (token, JWT),
        _ => (settings::required(KEY)?, KEY),
    };
    // These variables belong to SDK 0.x, and are often set to their defaults.
    let old = settings::address("DAYTONA_API_URL")?.or(settings::address("DAYTONA_SERVER_URL")?);
    let old = old.filter(|url| ![V0_URL, V2_URL].contains(&url.as_str()));
    // If the user has set an address, the key is never sent to a default one.
    let (v2, v0) = match (settings::address("DAYTONA_V2_API_URL")?, settings::address("DAYTONA_V0_API_URL")?.or(old)) {
        (None, None) => (Some(V2_URL.into()), Some(V0_URL.into())),
        named => named,
    };
    let api = |base| Ok::<_, Trouble>(Api::new(base, clock, variable, classify)?.with_bearer(&key));
    let jwt = (variable == JWT).then_some(key.as_str());
    let is_elsewhere = |trouble: &Trouble| matches!(trouble.kind, Kind::Missing | Kind::Refused(_) | Kind::Setting);
    let on_v0 = |base, needs_id| connect_v0(api(base)?, jwt.is_some(), needs_id, access, clock);
    match (v2.map(|base| connect_v2(api(base)?, jwt, access, clock)), v0) {
        (Some(Err(first)), Some(base)) if is_elsewhere(&first) || first.kind.may_pass() => {
            // While v2 is failing, accept only an id on v0: a name could mean a different box on each platform.
            let outcome = on_v0(base, first.kind.may_pass());
            // Prefer v2's error if it accepted the key or may know the box.
            let knows_more = !matches!(first.kind, Kind::Refused(_) | Kind::Setting);
            outcome.map_err(|second| if knows_more && is_elsewhere(&second) { first } else { second })
        }
        (Some(found), _) => found,
        (None, base) => on_v0(base.unwrap_or_default(), false),
    }
}

impl Record {
    fn check(&self, found: Value) -> Result<Value, Trouble> {
        let state = field(&found, self.key)?;
        let kind = match state {
            "running" | "started" => return Ok(found),
            "paused" | "stopped" | "archived" => Kind::Paused,
            "deleting" | "deleted" | "destroying" | "destroyed" | "lost" => Kind::Missing,
            "failed" | "error" | "build_failed" => Kind::Lasting,
            _ => Kind::Changing,
        };
        Err(kind.with(self.control.redact(format!("Daytona gives its state as {state}"))))
    }

    fn look(&self) -> Result<(), Trouble> {
        self.check(self.control.get(&self.path)?).map(drop)
    }

    /// Returns the box's JSON record once the box is running.
    fn running(&self, needs_id: bool, access: &Access, clock: &Clock) -> Result<Value, Trouble> {
        let verb = Cell::new("start");
        let look = || {
            let found = self.control.get(&self.path)?;
            if needs_id && found["id"] != *access.name {
                return Err(Kind::Missing.with("that is no id"));
            }
            verb.set(if found[self.key] == "paused" { self.resume } else { "start" });
            self.check(found)
        };
        let nothing = Some(("application/json", &b""[..]));
        let wake = || self.control.call(&format!("{}/{}", self.path, verb.get()), nothing, MOST_OUTPUT_BYTES).map(drop);
        clock.until_running(access.may_wake, look, wake)
    }
}

fn connect_v2(mut control: Api, jwt: Option<&str>, access: &Access, clock: &Clock) -> Found {
    if let Some(jwt) = jwt {
        let exchange = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "subject_token": jwt,
            "project_id": settings::required("DAYTONA_PROJECT_ID")?,
        });
        let granted = clock.persist(|| http::parse(&control.post("/auth/token", &exchange)?))?;
        control = control.with_bearer(field(&granted, "access_token")?);
    }
    let record =
        Record { control, path: format!("/sandboxes/{}", encode(&access.name)), key: "status", resume: "resume" };
    let found = record.running(false, access, clock)?;
    let (id, proxy) = (encode(field(&found, "id")?), field(&found, "toolbox_proxy_url")?.trim_end_matches('/'));
    let url = match proxy.replace("{sandbox_id}", &id).replace("{sandboxId}", &id) {
        url if url != proxy => url,
        url => format!("{url}/{id}"),
    };
    let user = found["user"].as_str().filter(|user| !user.is_empty()).map(Into::into);
    let v2 = V2 { toolbox: Mutex::new(record.control.at(&url)?), record, id, user };
    clock.persist(|| v2.renew())?;
    Ok(Box::new(v2))
}

fn connect_v0(mut control: Api, is_jwt: bool, needs_id: bool, access: &Access, clock: &Clock) -> Found {
    if is_jwt {
        control = control.with("x-daytona-organization-id", settings::required("DAYTONA_ORGANIZATION_ID")?);
    }
    let record = Record { control, path: format!("/sandbox/{}", encode(&access.name)), key: "state", resume: "start" };
    let found = record.running(needs_id, access, clock)?;
    let proxy = field(&found, "toolboxProxyUrl")?.trim_end_matches('/');
    let toolbox = record.control.at(&format!("{proxy}/{}", encode(field(&found, "id")?)))?;
    Ok(Box::new(V0 { record, toolbox }))
}

impl V2 {
    fn toolbox(&self) -> Api {
        lock(&self.toolbox).clone()
    }

    fn renew(&self) -> Result<(), Trouble> {
        let granted = self.record.control.post(&format!("/sandboxes/{}/access-token", self.id), &json!({}))?;
        let toolbox = self.toolbox().with_bearer(field(&http::parse(&granted)?, "access_token")?);
        *lock(&self.toolbox) = toolbox;
        Ok(())
    }

    /// Makes a toolbox request, and retries with a new token if it is refused. A long copy outlives its token.
    fn ask<T>(&self, request: impl Fn(&Api) -> Result<T, Trouble>) -> Result<T, Trouble> {
        match request(&self.toolbox()) {
            Err(Trouble { kind: Kind::Refused(_), .. }) => self.renew().and_then(|()| request(&self.toolbox())),
            outcome => outcome,
        }
    }
}

impl Provider for V2 {
    fn run(&self, argv: &[String], as_root: bool) -> Result<Ran, Trouble> {
        let mut order = json!({ "argv": argv, "cwd": "/", "stdin": "closed", "keepLogs": "on_exit_ttl" });
        order["timeoutMs"] = (SECONDS * 1000).into();
        if as_root {
            (order["user"], order["env"]) = ("root".into(), without_loaders(true));
        }
        let started =
            self.ask(|api| http::parse(&api.post(&format!("/processes?waitMs={WAIT_MS}&logs=text"), &order)?))?;
        let process = format!("/processes/{}", encode(field(&started, "id")?));
        let (mut end, mut page) = (started.clone(), started["logs"].clone());
        if started["state"] != "terminal" {
            let wait = format!("{process}/wait?timeoutMs={WAIT_MS}");
            (end, page) = (self.ask(|api| api.get(&wait))?, Value::Null);
        }
        let (mut ran, mut query) = (Ran { status: end["exitCode"].as_i64(), ..Ran::default() }, String::new());
        for _ in 0..MOST_PAGES {
            if page.is_null() {
                page = self.ask(|api| api.get(&format!("{process}/logs?encoding=text{query}")))?;
            }
            // A lost start of the output (`truncatedHead`) is harmless, as the completion record is checked to be
            // whole.
            for frame in page["frames"].as_array().into_iter().flatten() {
                let to = if frame["channel"] == "stderr" { &mut ran.errors } else { &mut ran.output };
                to.extend(field(frame, "data")?.as_bytes());
            }
            if page["eof"] != false || ran.output.len() + ran.errors.len() > MOST_OUTPUT_BYTES {
                break;
            }
            query = format!("&cursor={}", encode(field(&page.take(), "nextCursor")?));
        }
        Ok(ran)
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        self.ask(|api| api.upload(&format!("/files/upload?path={}", encode(path)), &[], "file", bytes)).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.ask(|api| api.download(&format!("/files/download?path={}", encode(path))))
    }

    fn root(&self) -> Root {
        self.user.clone().map_or(Root::OnRequest, Root::InPlaceOf)
    }

    fn look(&self) -> Result<(), Trouble> {
        self.record.look()
    }

    fn redact(&self, text: String) -> String {
        self.toolbox().redact(text)
    }
}

impl Provider for V0 {
    fn run(&self, argv: &[String], _: bool) -> Result<Ran, Trouble> {
        // Daytona feeds the line to a shell, which may be zsh, on its standard input.
        let words: Vec<_> = argv.iter().map(shell::word).collect();
        let line = format!("{} </dev/null", String::from_utf8_lossy(&words.join(&b' ')));
        let order = json!({ "command": line, "cwd": "/", "timeout": SECONDS });
        let done = http::parse(&self.toolbox.post("/process/execute", &order)?)?;
        // The status is optional. The completion record shows whether the command ended well.
        let status = done["exitCode"].as_i64().or(done["code"].as_i64()).or(Some(0));
        Ok(Ran { status, output: field(&done, "result")?.into(), errors: Vec::new() })
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        self.toolbox.upload("/files/bulk-upload", &[("files[0].path", path)], "files[0].file", bytes).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.toolbox.download(&format!("/files/download?path={}", encode(path)))
    }

    fn root(&self) -> Root {
        Root::BySudo
    }

    fn look(&self) -> Result<(), Trouble> {
        self.record.look()
    }

    fn redact(&self, text: String) -> String {
        self.toolbox.redact(text)
    }
}
