//! The user that a transport logs in as.

use boxhome_fs::Uid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Who a command in the box would have run as, had the host not asked for root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Login {
    /// The helper's own user.
    #[default]
    Same,
    /// A container's default user, as its engine reports it.
    Container { user: String, groups: Vec<String>, environment: Vec<String> },
    /// The shell that ran `sudo`.
    Shell { uid: Uid, pid: u32 },
}

impl Login {
    /// Parses the output of `docker container inspect`.
    pub(crate) fn from_inspect(output: &[u8]) -> Option<Self> {
        let containers: Value = serde_json::from_slice(output).ok()?;
        let (config, host) = (containers.get(0)?.get("Config")?, &containers[0]["HostConfig"]);
        let words =
            |list: &Value| list.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect();
        let user = config["User"].as_str().unwrap_or_default().into();
        Some(Self::Container { user, groups: words(&host["GroupAdd"]), environment: words(&config["Env"]) })
    }
}
