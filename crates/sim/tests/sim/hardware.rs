//! Hardware clocks and PHYs that behave as their drivers do. Every run also holds each stated bound
//! against the truth.

use vouchtime_auth::Reason;
use vouchtime_clock::{Event, State};
use vouchtime_sim::attack::Direction::Down;
use vouchtime_wire::Span;

use crate::harness::*;

const CM4: &str = "[clocks]
stamps-events-only = true
stamps-version-2-0-only = true
overwrites-events = true
read-error = \"20us\"
hardware-clock = true
step-loss = \"1.4ms\"
silent-without-link = true
";

/// At one Sync a second, signed and plain.
fn on_cm4(hops: usize, duration: i64, more: &str) -> [String; 2] {
    let text = chain(hops, duration, &format!("{CM4}{more}")).replace("= -3", "= 0");
    [plain(&text), text]
}

/// Each state that the slave has had, in order.
fn states(run: &Run) -> Vec<State> {
    let state = |(.., event): &(_, _, Event)| {
        if let Event::Status(status) = event { Some(status.state) } else { None }
    };
    let mut states = Vec::from_iter(run.events.iter().filter_map(state));
    states.dedup();
    states
}

#[test]
fn a_step_that_loses_milliseconds_is_made_once_and_is_no_lock_until_the_rest_is_slewed() {
    for text in on_cm4(1, 60, "") {
        let run = run(&text);
        assert_eq!((run.outcome.steps, run.alarms()), (1, vec![]));
        assert_eq!(states(&run), [State::Locking, State::Locked]);
        let locked = run.when(
            "pmu1",
            |event| matches!(event, Event::Status(status) if status.state == State::Locked),
        );
        assert!(run.worst_error(locked.unwrap()..Span::secs(60)) < Span::micros(70));
        assert!(run.worst_error(secs(40..60)) < Span::nanos(100));
    }
}

#[test]
fn a_clock_that_is_silent_while_its_cable_is_out_holds_over_in_every_role() {
    for ends in [["gm", "tc1"], ["tc1", "pmu1"]] {
        let faults = link_fault("30s", ends, "down") + &link_fault("40s", ends, "up");
        for text in on_cm4(1, 90, &faults) {
            let run = run(&text);
            assert_eq!(
                states(&run),
                [State::Locking, State::Locked, State::Holdover, State::Locked]
            );
            assert!(run.outcome.steps == 1 && run.worst_error(secs(25..90)) < Span::micros(100));
            assert!(
                run.outcome
                    .alarms
                    .iter()
                    .all(|alarm| alarm.rejection.reason == Reason::ProbeUnanswered)
            );
        }
    }
}

#[test]
fn a_step_of_any_nodes_clock_at_any_moment_of_a_sync_raises_no_alarm() {
    let late = "transmit-stamp-delay = \"100ms\"\nlatency = \"20ms\"\n";
    for (node, millis) in ["gm", "tc1", "pmu1"]
        .into_iter()
        .flat_map(|node| (0..20).map(move |n| (node, 20_000 + 50 * n)))
    {
        let step = fault(&format!("{millis}ms"), node, "\"step\"\nby = \"0.5ms\"");
        for text in on_cm4(1, 30, &format!("{late}{step}")) {
            let text = text
                .replace("listen =", "max-path-delay = \"500ms\"\nmax-error = \"2s\"\nlisten =");
            assert_eq!(run(&text).alarms(), Vec::<String>::new(), "{node} at {millis} ms");
        }
    }
}

#[test]
fn a_grandmasters_seam_costs_its_slave_no_lock() {
    let [_, text] = on_cm4(0, 50, &fault("30s", "gm", "\"step\"\nby = \"1ns\""));
    let run = run(&text);
    assert_eq!((states(&run), run.outcome.steps), (vec![State::Locking, State::Locked], 1));
}

#[test]
fn plain_peer_delay_is_right_through_a_phy_that_overwrites_our_answers() {
    let run = run(&plain(&chain(1, 20, "[clocks]\noverwrites-events = true")));
    let delay = run.samples(secs(19..20))[0].link_delay;
    assert!(
        (delay - Span::nanos(500)).abs() < Span::nanos(8) && run.alarms().is_empty(),
        "{delay}"
    );
}

#[test]
fn a_neighbour_whose_answers_are_overwritten_is_named_and_costs_only_the_cable() {
    let like_ptp4l = "[[node]]\nname = \"gm\"\nclock = { overwrites-events = true, knows-of-overwriting = false }";
    let run = run(&plain(&chain(0, 20, like_ptp4l)));
    assert_eq!(run.alarms(), ["pmu1: peer-delay-overwritten, link into pmu1"]);
    assert!((run.worst_error(secs(15..20)) - Span::nanos(500)).abs() < Span::nanos(30));
}

#[test]
fn a_master_with_minor_version_1_is_named_by_a_slave_whose_phy_spoils_it() {
    let text = plain(&chain(0, 10, "[clocks]\nstamps-version-2-0-only = true"));
    let run = run_tapped(&text, 0, Down, |_, mut message, _| {
        message.header.minor_version = 1;
        pass(message)
    });
    assert_eq!(run.alarms(), ["pmu1: minor-version, link into pmu1"]);
}
