//! `docker:NAME` and `podman:NAME`, whose clients take the same arguments.

use serde_json::Value;

use super::{Absence, ReadLogin, Transport};
use crate::wire::errand::Login;

/// An image may point these into the agent's folders, and root's shell would load what they name.
const LOADERS: [&str; 6] = ["BASH_ENV", "ENV", "GCONV_PATH", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD"];

pub struct Container(pub String);

impl Transport for Container {
    fn arguments(&self, user: Option<&str>) -> Vec<String> {
        let options =
            user.map(|user| format!("--user={user}")).into_iter().chain(LOADERS.map(|name| format!("--env={name}=")));
        ["exec", "--interactive", "--workdir=/"]
            .map(String::from)
            .into_iter()
            .chain(options)
            .chain([self.0.clone()])
            .collect()
    }

    fn absence(&self, _: Option<i32>, complaint: &str) -> Option<Absence> {
        let says = |words: &[&str]| words.iter().any(|word| complaint.to_lowercase().contains(word));
        if says(&["no such container"]) {
            Some(Absence::Missing)
        } else if says(&["is paused"]) {
            Some(Absence::Paused)
        } else {
            says(&["is not running", "is restarting", "state improper"]).then_some(Absence::Stopped)
        }
    }

    fn can_choose_user(&self) -> bool {
        true
    }

    fn inquiry(&self) -> Option<(Vec<String>, ReadLogin)> {
        Some((["container", "inspect", &self.0].map(String::from).into(), read_login))
    }
}

fn read_login(answer: &[u8]) -> Option<Login> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let (config, host) = (answer.get(0)?.get("Config")?, &answer[0]["HostConfig"]);
    let words =
        |list: &Value| list.as_array().into_iter().flatten().filter_map(|word| Some(word.as_str()?.into())).collect();
    let user = config["User"].as_str().unwrap_or_default().into();
    Some(Login::Container { user, groups: words(&host["GroupAdd"]), environment: words(&config["Env"]) })
}

/// The variables to give a cloud's command, in JSON.
pub fn without_loaders(is_root: bool) -> Value {
    Value::Object(LOADERS.iter().filter(|_| is_root).map(|&name| (name.into(), "".into())).collect())
}
