//! Two LANs, rings, and links that come and go.

use vouchtime_auth::Reason;
use vouchtime_clock::State;
use vouchtime_sim::attack::Direction::Down;
use vouchtime_wire::{Body, Span};

use crate::harness::*;

/// Links 0 and 1 are LAN A, and 2 and 3 are LAN B, which is the longer.
fn two_lans(duration: i64) -> String {
    chain(
        1,
        duration,
        "[[node]]\nname = \"b\"\nrole = \"transparent-clock\"\nclock = { latency = \"200us\" }\n",
    ) + &link("gm", "b")
        + &link("b", "pmu1")
}

fn ports(run: &Run, second: i64) -> Vec<usize> {
    run.samples(secs(second..second + 1)).iter().map(|sample| sample.port).collect()
}

#[test]
fn it_steers_from_one_lan_and_fails_over_with_no_step_and_no_holdover() {
    for action in ["cut", "down", "block"] {
        let text = two_lans(30) + &link_fault("10s", ["tc1", "pmu1"], action);
        for text in [plain(&text), text] {
            let run = run(&text);
            assert_eq!((ports(&run, 9), ports(&run, 29)), (vec![0; 8], vec![1; 8]));
            assert_eq!((run.alarms(), run.outcome.steps), (vec![], 1));
            assert!(
                run.outcome.outage_max < Span::millis(400)
                    && run.outcome.true_error_max < Span::nanos(50)
            );
            assert!(run.port_states("pmu1", 1).ends_with(&["passive", "slave"]));
        }
    }
}

#[test]
fn lans_that_disagree_raise_the_alarm_and_the_tighter_bound_wins() {
    for (from, kept) in [("tc1", 1), ("b", 0)] {
        let delay = attack(
            "one-way-delay",
            0..30,
            &format!("link = [\"{from}\", \"pmu1\"]\namount = \"40us\""),
        );
        let run = run(&(two_lans(30)
            .replace("\"5s\"", "\"20s\"")
            .replace("[settings]", "[settings]\nmax-disagreement = \"1us\"")
            + &delay));
        assert_eq!(run.alarms(), ["pmu1: ports-disagree, path from gm"]);
        assert_eq!(ports(&run, 29), [kept; 8]);
        assert!(run.outcome.true_error_max < Span::micros(1), "{}", run.outcome.true_error_max);
    }
}

#[test]
fn a_lan_that_passes_all_but_probes_does_not_cost_the_session() {
    let run = run_tapped(&two_lans(60), 1, Down, |_, message, _| match message.body {
        Body::Signaling(_) => vec![],
        _ => pass(message),
    });
    assert_eq!((run.alarms(), run.outcome.used), (vec![], 1.0));
}

#[test]
fn a_ring_carries_each_message_once_by_either_delay_mechanism() {
    let ring = |settings| chain(3, 20, settings) + &link("tc1", "tc3");
    for text in [
        ring(""),
        plain(&ring("")),
        plain(&ring("delay-mechanism = \"e2e\"")),
        ring("profile = \"c37.238-2017\""),
    ] {
        let run = run(&text);
        assert_eq!((run.alarms(), run.outcome.used), (vec![], 1.0));
        let sent: Vec<_> = messages(&run)
            .map(|m| (m.body.message_type(), m.header.source, m.header.sequence))
            .collect();
        assert_eq!(std::collections::HashSet::<_>::from_iter(&sent).len(), sent.len());
    }
}

#[test]
fn a_blocked_port_only_measures_its_link_and_is_ready_when_the_ring_opens() {
    let faults = link_fault("0s", ["tc1", "tc3"], "block")
        + &link_fault("10s", ["tc1", "tc2"], "down")
        + &link_fault("10s", ["tc1", "tc3"], "up");
    let run = run(&(chain(3, 20, "") + &link("tc1", "tc3") + &faults));
    let hops =
        |second| run.samples(secs(second..second + 1))[0].voucher.as_ref().unwrap().hops.len();
    assert_eq!(([9, 19].map(hops), run.outcome.steps), ([3, 2], 1));
    assert!(run.outcome.outage_max < Span::millis(130));
    assert_eq!(run.port_states("tc3", 2), ["forwarding", "disabled", "forwarding"]);
}

#[test]
fn a_link_that_is_late_or_flaps_needs_no_restart() {
    for ends in [["gm", "tc1"], ["tc1", "pmu1"]] {
        let faults = [("0s", "down"), ("8s", "up"), ("20s", "down"), ("30s", "up")]
            .map(|(at, action)| link_fault(at, ends, action));
        let run = run(&(listening(&chain(1, 40, "")) + &faults.concat()));
        assert_eq!(
            [7, 19, 29, 35].map(|second| run.state(second)),
            [State::Listening, State::Locked, State::Holdover, State::Locked]
        );
        assert_eq!(run.outcome.steps, 1);
        assert!(
            run.outcome
                .alarms
                .iter()
                .all(|alarm| alarm.rejection.reason == Reason::ProbeUnanswered),
            "{:?}",
            run.alarms()
        );
    }
}
