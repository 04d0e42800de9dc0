//! Rosters and keys that change while the time flows.

use vouchtime_clock::{Event, Mode, State};

use crate::harness::*;

#[test]
fn rotating_every_key_at_any_moment_of_a_sync_loses_no_sample() {
    for mode in Mode::ALL {
        // A Sync leaves at 6.1 s, and takes some milliseconds to pass the chain.
        for micros in (0..5_000).step_by(250) {
            let at = format!("{}us", 6_100_000 + micros);
            let faults = ["gm", "tc1", "tc2", "pmu1"].map(|node| fault(&at, node, "\"rotate\""));
            let run = run(&in_mode(*mode, &(chain(2, 16, "") + &faults.concat())));
            assert_eq!(
                (run.alarms(), run.samples(secs(5..15)).len()),
                (vec![], 80),
                "{mode} at {at}"
            );
        }
    }
}

#[test]
fn a_revoked_clock_is_refused_from_the_next_sync_and_named() {
    for mode in Mode::ALL {
        for node in ["gm", "tc1", "tc2"] {
            let run = run(&in_mode(*mode, &(chain(2, 12, "") + &fault("6s", node, "\"revoke\""))));
            assert_eq!(
                (run.samples(secs(5..6)).len(), run.samples(secs(6..12)).len()),
                (8, 0),
                "{mode}, {node}"
            );
            assert!(
                run.alarms()
                    .iter()
                    .any(|alarm| alarm.contains(&format!("revoked, link between {node} and"))),
                "{:?}",
                run.alarms()
            );
            assert_eq!(run.state(11), State::Holdover);
        }
    }
}

#[test]
fn a_key_that_is_revoked_and_replaced_at_once_costs_under_two_seconds_and_no_step() {
    for mode in Mode::ALL {
        for node in ["gm", "tc1"] {
            let run = run(&in_mode(*mode, &(chain(2, 12, "") + &fault("6s", node, "\"replace\""))));
            assert_eq!(run.samples(secs(8..11)).len(), 24, "{mode}, {node}");
            let steps = run.events.iter().filter(|(.., event)| {
                matches!(event, Event::Adjust(vouchtime_clock::Adjustment::Step(_)))
            });
            assert_eq!(steps.count(), 1);
        }
    }
}
