//! `daytona:ID`, on either of Daytona's platforms. An id does not tell which, so v2 is asked first, and then v0.

use std::cell::Cell;

use serde_json::{Value, json};

use super::http::{self, Api, encode, field};
use super::trouble::{Clock, Kind, Trouble};
use super::{Access, MOST_OUTPUT_BYTES, Provider, Ran, Root};
use crate::remote::engine::without_loaders;
use crate::remote::shell;

const KEY: &str = "DAYTONA_API_KEY";
const JWT: &str = "DAYTONA_JWT_TOKEN";
const V2_URL: &str = "https://api.daytona.com";
const V0_URL: &str = "https://app.daytona.io/api";
/// For one command. v0's own limit is ten seconds.
const SECONDS: u64 = 80;
const WAIT_MS: u64 = 30_000;
const MOST_PAGES: usize = 64;

type Found = Result<Box<dyn Provider>, Trouble>;

struct V2 {
    control: Api,
    id: String,
    toolbox: Api,
    user: Option<String>,
}

struct V0(Api);

fn classify(_: u16, body: &str) -> Option<Kind> {
    let codes = [("SANDBOX_NOT_RUNNING", Kind::Paused), ("FILE_ACCESS_DENIED", Kind::Lasting)];
    codes.into_iter().find(|(code, _)| body.contains(code)).map(|(_, kind)| kind)
}

pub fn connect(access: &Access, clock: &Clock) -> Found {
    let (key, variable) = match (http::variable(KEY)?, http::variable(JWT)?) {
        (None, Some(token)) => (token, JWT),
        _ => (http::required(KEY)?, KEY),
    };
    // SDK 2.x reads the first, and SDK 0.x the second, which is often set to what it would be anyway.
    let old = http::address("DAYTONA_API_URL")?.filter(|url| ![V0_URL, V2_URL].contains(&url.as_str()));
    // A key that is meant for an address of the user's goes to no other.
    let (v2, v0) = match (http::address("DAYTONA_V2_API_URL")?, http::address("DAYTONA_V0_API_URL")?.or(old)) {
        (None, None) => (Some(V2_URL.into()), Some(V0_URL.into())),
        named => named,
    };
    let api = |base| Ok::<_, Trouble>(Api::new(base, clock, variable, classify)?.with_bearer(&key));
    let jwt = (variable == JWT).then_some(key.as_str());
    let is_elsewhere = |trouble: &Trouble| matches!(trouble.kind, Kind::Missing | Kind::Refused(_) | Kind::Setting);
    match (v2.map(|base| connect_v2(api(base)?, jwt, access, clock)), v0) {
        (Some(Err(first)), Some(base)) if is_elsewhere(&first) => {
            // A platform that knows the key has the last word on the box.
            let truer =
                |second: Trouble| if first.kind == Kind::Missing && is_elsewhere(&second) { first } else { second };
            connect_v0(api(base)?, jwt.is_some(), access, clock).map_err(truer)
        }
        (Some(found), _) => found,
        (None, base) => connect_v0(api(base.unwrap_or_default())?, jwt.is_some(), access, clock),
    }
}

/// The box's record, once it runs. `key` has its state, and `resume` is the verb for one that is paused.
fn running(api: &Api, path: &str, key: &str, resume: &str, access: &Access, clock: &Clock) -> Result<Value, Trouble> {
    let verb = Cell::new("start");
    let look = || {
        let found = api.get(path)?;
        let state = field(&found, key)?;
        verb.set(if state == "paused" { resume } else { "start" });
        let kind = match state {
            "running" | "started" => return Ok(found),
            "paused" | "stopped" | "archived" => Kind::Paused,
            "deleting" | "deleted" | "destroying" | "destroyed" | "lost" => Kind::Missing,
            "failed" | "error" | "build_failed" => Kind::Lasting,
            _ => Kind::Changing,
        };
        Err(kind.with(api.redact(format!("Daytona gives its state as {state}"))))
    };
    let wake = || api.call(&format!("{path}/{}", verb.get()), Some(("application/json", b"")), MOST_OUTPUT_BYTES);
    clock.until_running(access.may_wake, look, || wake().map(drop))
}

fn connect_v2(mut control: Api, jwt: Option<&str>, access: &Access, clock: &Clock) -> Found {
    if let Some(jwt) = jwt {
        let exchange = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "subject_token": jwt,
            "project_id": http::required("DAYTONA_PROJECT_ID")?,
        });
        let granted = clock.persist(|| http::parse(&control.post("/auth/token", &exchange)?))?;
        control = control.with_bearer(field(&granted, "access_token")?);
    }
    let found = running(&control, &format!("/sandboxes/{}", encode(&access.name)), "status", "resume", access, clock)?;
    let (id, proxy) = (encode(field(&found, "id")?), field(&found, "toolbox_proxy_url")?.trim_end_matches('/'));
    let url = match proxy.replace("{sandbox_id}", &id) {
        url if url != proxy || url.ends_with(&format!("/sandboxes/{id}")) => url,
        url => format!("{url}/{id}"),
    };
    let user = found["user"].as_str().filter(|user| !user.is_empty()).map(Into::into);
    let mut v2 = V2 { toolbox: control.at(&url)?, control, id, user };
    clock.persist(|| v2.renew())?;
    Ok(Box::new(v2))
}

fn connect_v0(mut control: Api, is_jwt: bool, access: &Access, clock: &Clock) -> Found {
    if is_jwt {
        control = control.with("x-daytona-organization-id", http::required("DAYTONA_ORGANIZATION_ID")?);
    }
    let found = running(&control, &format!("/sandbox/{}", encode(&access.name)), "state", "start", access, clock)?;
    let proxy = field(&found, "toolboxProxyUrl")?.trim_end_matches('/');
    Ok(Box::new(V0(control.at(&format!("{proxy}/{}", encode(field(&found, "id")?)))?)))
}

impl V2 {
    fn renew(&mut self) -> Result<(), Trouble> {
        let granted = http::parse(&self.control.post(&format!("/sandboxes/{}/access-token", self.id), &json!({}))?)?;
        self.toolbox = self.toolbox.clone().with_bearer(field(&granted, "access_token")?);
        Ok(())
    }

    /// A long copy outlives its token. A request that was refused has done nothing, and can be made again.
    fn ask<T>(&mut self, request: impl Fn(&Api) -> Result<T, Trouble>) -> Result<T, Trouble> {
        match request(&self.toolbox) {
            Err(Trouble { kind: Kind::Refused(_), .. }) => self.renew().and_then(|()| request(&self.toolbox)),
            outcome => outcome,
        }
    }
}

impl Provider for V2 {
    fn run(&mut self, argv: &[&str], as_root: bool) -> Result<Ran, Trouble> {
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
            // A lost head (`truncatedHead`) does no harm if the completion record is whole, which is checked.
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

    fn put(&mut self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        self.ask(|api| api.upload(&format!("/files/upload?path={}", encode(path)), &[], "file", bytes)).map(drop)
    }

    fn get(&mut self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.ask(|api| api.download(&format!("/files/download?path={}", encode(path))))
    }

    fn root(&self) -> Root {
        self.user.clone().map_or(Root::Yes, Root::InPlaceOf)
    }

    fn redact(&self, text: String) -> String {
        self.toolbox.redact(text)
    }
}

impl Provider for V0 {
    fn run(&mut self, argv: &[&str], _: bool) -> Result<Ran, Trouble> {
        // The line is the standard input of a shell, which may be zsh.
        let words: Vec<_> = argv.iter().map(shell::word).collect();
        let line = format!("{} </dev/null", String::from_utf8_lossy(&words.join(&b' ')));
        let order = json!({ "command": line, "cwd": "/", "timeout": SECONDS });
        let done = http::parse(&self.0.post("/process/execute", &order)?)?;
        let status = done["exitCode"].as_i64().or(done["code"].as_i64());
        Ok(Ran { status, output: field(&done, "result")?.into(), errors: Vec::new() })
    }

    fn put(&mut self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        self.0.upload("/files/bulk-upload", &[("files[0].path", path)], "files[0].file", bytes).map(drop)
    }

    fn get(&mut self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.0.download(&format!("/files/download?path={}", encode(path)))
    }

    fn root(&self) -> Root {
        Root::No
    }

    fn redact(&self, text: String) -> String {
        self.0.redact(text)
    }
}
