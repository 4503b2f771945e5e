//! The `timeout` that boxhome sends when it connects to an E2B box.
//!
//! E2B ends a box when its timeout runs out. Connecting to a running box can only extend that time. Connecting to a
//! paused one replaces it, with five minutes if the request names none, and the record of a paused box does not hold
//! the timeout that the box had.

use std::time::SystemTime;

use serde::Deserialize;

/// What E2B grants to a request that names no timeout.
const DEFAULT_SECONDS: u64 = 300;
/// The longest timeout of E2B's smallest plan, which every account may therefore ask for.
const HOBBY_MAX_SECONDS: u64 = 60 * 60;
const PRO_MAX_SECONDS: u64 = 24 * 60 * 60;

/// The fields of a box's record that tell how long it lives.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct E2bLifetime {
    started_at: String,
    /// When a running box will expire, or when a paused box was paused.
    end_at: String,
    lifecycle: Option<E2bLifecycle>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct E2bLifecycle {
    on_timeout: String,
}

impl E2bLifetime {
    /// The timeouts to ask for when waking the box, longest first. E2B refuses one that is past the account's limit.
    pub fn timeouts_to_wake(&self, now: SystemTime) -> Vec<u64> {
        let started = humantime::parse_rfc3339(&self.started_at).unwrap_or(now);
        let last_run = self.seconds_from(started.min(now)).max(HOBBY_MAX_SECONDS);
        let mut timeouts = vec![last_run, last_run.min(PRO_MAX_SECONDS), HOBBY_MAX_SECONDS];
        // A box that pauses at its timeout loses nothing then. Any other is killed, so it gets all that the plan allows.
        if self.lifecycle.as_ref().is_none_or(|lifecycle| lifecycle.on_timeout != "pause") {
            timeouts.push(PRO_MAX_SECONDS);
        }
        longest_first(timeouts)
    }

    /// The timeouts to ask for when connecting to the running box. They keep the time that it has left, because the
    /// box may have been paused since its record was read.
    pub fn timeouts_to_connect(&self, now: SystemTime) -> Vec<u64> {
        let left = self.seconds_from(now).max(DEFAULT_SECONDS);
        longest_first(vec![left, left.min(PRO_MAX_SECONDS), left.min(HOBBY_MAX_SECONDS)])
    }

    /// The whole seconds from `start` to the record's `endAt`, or 0 if that is earlier or cannot be read.
    fn seconds_from(&self, start: SystemTime) -> u64 {
        let end = humantime::parse_rfc3339(&self.end_at).unwrap_or(start);
        end.duration_since(start).unwrap_or_default().as_secs()
    }
}

fn longest_first(mut timeouts: Vec<u64>) -> Vec<u64> {
    timeouts.sort_by(|a, b| b.cmp(a));
    timeouts.dedup();
    timeouts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn now() -> SystemTime {
        humantime::parse_rfc3339("2026-03-10T12:00:00Z").unwrap()
    }

    fn lifetime(started: &str, end: &str, on_timeout: &str) -> E2bLifetime {
        let record = json!({ "startedAt": started, "endAt": end, "lifecycle": { "onTimeout": on_timeout } });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn a_woken_box_gets_no_less_than_its_last_run() {
        let wake = |end, on_timeout| lifetime("2026-03-01T00:00:00.25Z", end, on_timeout).timeouts_to_wake(now());
        assert_eq!(wake("2026-03-01T00:10:00.255Z", "pause"), [3600]);
        assert_eq!(wake("2026-03-01T08:00:00.255Z", "pause"), [28_800, 3600]);
        assert_eq!(wake("2026-03-01T00:10:00.255Z", "kill"), [86_400, 3600]);
        assert_eq!(wake("2026-03-03T00:00:00.255Z", "kill"), [172_800, 86_400, 3600]);
        assert_eq!(wake("2026-02-01T00:00:00Z", "pause"), [3600]);
        assert_eq!(wake("soon", "pause"), [3600]);
        assert_eq!(E2bLifetime::default().timeouts_to_wake(now()), [86_400, 3600]);
    }

    #[test]
    fn a_running_box_keeps_the_time_that_it_has_left() {
        let connect = |end| lifetime("2026-03-10T11:00:00Z", end, "kill").timeouts_to_connect(now());
        assert_eq!(connect("2026-03-10T12:40:00Z"), [2400]);
        assert_eq!(connect("2026-03-10T14:00:00Z"), [7200, 3600]);
        assert_eq!(connect("2026-03-10T11:59:59Z"), [300]);
    }
}
