//! The transport for `k8s:[NAMESPACE/]POD[/CONTAINER]`, and the lookup of pods by label.

use std::time::Instant;

use boxhome_fs::{Error, ErrorCode, escape};
use boxhome_protocol::Client;

use crate::location::{BoxName, Scheme};
use crate::{ConnectFailure, Transport, client_for};

pub struct PodTransport {
    namespace: String,
    name: String,
    container: String,
}

impl PodTransport {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let (namespace, name, container) = match text.split('/').collect::<Vec<_>>()[..] {
            [name] => ("", name, ""),
            [namespace, name] => (namespace, name, ""),
            [namespace, name, container] => (namespace, name, container),
            _ => ("", "", ""),
        };
        if name.is_empty() {
            return Err(ErrorCode::Usage.error(format!(
                "k8s:{text} names no pod; write k8s:POD, k8s:NAMESPACE/POD, k8s:NAMESPACE/POD/CONTAINER or k8s:/POD/CONTAINER"
            )));
        }
        Ok(Self { namespace: namespace.into(), name: name.into(), container: container.into() })
    }
}

fn option(name: &str, value: &str) -> Option<String> {
    (!value.is_empty()).then(|| format!("--{name}={value}"))
}

impl Transport for PodTransport {
    fn arguments(&self, _: Option<&str>) -> Vec<String> {
        let options = option("namespace", &self.namespace).into_iter().chain(option("container", &self.container));
        ["exec".into(), "--stdin".into()].into_iter().chain(options).chain([self.name.clone(), "--".into()]).collect()
    }

    fn connect_failure(&self, _: Option<i32>, stderr: &str) -> Option<ConnectFailure> {
        let mentions = |words: &[&str]| words.iter().any(|word| stderr.contains(word));
        if mentions(&["(NotFound)", "is not valid for pod"]) {
            return Some(ConnectFailure::Missing);
        }
        mentions(&["completed pod", "container not found", "does not have a host", "CONTAINER_EXITED"])
            .then_some(ConnectFailure::Stopped)
    }
}

/// Lists the pods that match `selector`, except those that have ended or are being deleted.
pub fn select(
    selector: &str,
    namespace: &str,
    rsh: Option<&str>,
    deadline: Option<Instant>,
) -> Result<Vec<BoxName>, Error> {
    const EACH_POD: &str = r#"jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name} {.status.phase} {.metadata.deletionTimestamp}{"\n"}{end}"#;
    let Some(labels) = option("selector", selector.trim()) else {
        return Err(ErrorCode::Usage.error("--selector is empty; is a variable in the command unset?"));
    };
    let mut argv = client_for(Scheme::Kubernetes, rsh)?;
    argv.extend(
        ["get".into(), "pods".into(), labels]
            .into_iter()
            .chain(option("namespace", namespace))
            .chain(option("output", EACH_POD)),
    );
    let listing = Client::start(&argv, "the cluster".into(), deadline)?.output()?;
    let pod = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, phase] if !["Succeeded", "Failed"].contains(&phase) => Some(BoxName::parse(&format!("k8s:{name}"))),
        _ => None,
    };
    let pods: Vec<_> = String::from_utf8_lossy(&listing).lines().filter_map(pod).collect::<Result<_, _>>()?;
    if pods.is_empty() {
        let message = format!("no live pod has the labels {}; check them, and --namespace", escape(selector));
        return Err(ErrorCode::Unreachable.error(message));
    }
    Ok(pods)
}
