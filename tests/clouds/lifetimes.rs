//! Reaching or waking a box does not shorten its life. The stand-in follows E2B's rules for timeouts.

use serde_json::{Value, json};

use crate::cloud::*;
use crate::shell::*;

const HOUR: u64 = 3600;

/// Runs `doctor --wake` on a box in this state, and returns the seconds that the box then has left.
fn left_after_doctor(cloud: &Cloud, state: &str, lifetime: Value) -> u64 {
    cloud.write("state", state);
    cloud.write("lifetime", &lifetime.to_string());
    report(&format!("{} --wake", cloud.doctor()), 0);
    serde_json::from_str::<Value>(&cloud.read("lifetime")).unwrap()["left"].as_u64().unwrap()
}

#[test]
fn a_woken_e2b_box_does_not_get_the_default_of_five_minutes() {
    on_each_cached(&["e2b"], |cloud| {
        let wake = |lifetime| left_after_doctor(cloud, "paused", lifetime);
        assert_eq!(wake(json!({ "onTimeout": "kill", "left": 20 * HOUR })), 24 * HOUR);
        assert_eq!(wake(json!({ "onTimeout": "kill", "limit": HOUR })), HOUR);
        assert_eq!(wake(json!({ "onTimeout": "pause", "ran": 8 * HOUR })), 8 * HOUR);
        assert_eq!(wake(json!({ "onTimeout": "pause", "ran": 600 })), HOUR);
        // The run ended a moment after its timeout, which was the plan's longest.
        assert_eq!(wake(json!({ "onTimeout": "pause", "ran": 24 * HOUR + 2 })), 24 * HOUR);

        cloud.write("state", "paused");
        cloud.write("lifetime", r#"{ "limit": 600 }"#);
        fails(&format!("{} --wake", cloud.doctor()), 3, "unreachable", false, &["600 seconds"]);
        assert_eq!(cloud.read("state"), "paused");
    });
}

#[test]
fn a_running_e2b_box_keeps_its_time_even_if_it_pauses_as_it_is_reached() {
    on_each_cached(&["e2b"], |cloud| {
        for shows_token in [true, false] {
            let lifetime = json!({ "left": 2 * HOUR, "showsToken": shows_token });
            assert_eq!(left_after_doctor(cloud, "running", lifetime), 2 * HOUR);
        }
        cloud.inject("wake just-paused 1");
        let left = left_after_doctor(cloud, "running", json!({ "left": 2 * HOUR, "showsToken": false }));
        assert!((HOUR + 1..=2 * HOUR).contains(&left), "{left}");
    });
}
