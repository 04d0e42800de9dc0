//! Plain boundary clocks: the election on every port, and what they say of their time.

use vouchtime_clock::State;
use vouchtime_wire::{Body, Span, Tlv};

use crate::harness::*;

const SOURCED: &str = "source = \"host\"";

fn boundaries(names: &[&str]) -> String {
    names.iter().map(|name| node(name, "slave", "boundary = true")).collect()
}

/// The slave comes first, so that its frames and its clock are the ones that are kept.
fn with(duration: i64, settings: &str, rest: &[String]) -> String {
    let ends = node("pmu1", "slave", "") + &node("gm", "grandmaster", SOURCED);
    plain(&network(duration, settings)) + &ends + &rest.concat()
}

#[test]
fn a_chain_passes_the_time_and_the_data_set_on_with_either_delay_mechanism() {
    for mechanism in ["p2p", "e2e"] {
        let settings = format!("delay-mechanism = \"{mechanism}\"\npath-trace = true");
        let rest = [boundaries(&["a", "b", "c"]), links(&["gm", "a", "b", "c", "pmu1"])];
        let run = run(&with(90, &settings, &rest));
        for name in ["a", "b", "c"] {
            assert_eq!(run.ports(name, 90), ["slave", "master"], "{mechanism}");
        }
        assert!(run.worst_error(secs(60..90)) < Span::nanos(100), "{mechanism}");
        let last =
            messages(&run).filter(|own| matches!(own.body, Body::Announce(_))).last().unwrap();
        let Body::Announce(data) = last.body else { unreachable!() };
        assert_eq!((data.steps_removed, data.quality.class), (3, 6));
        let path = Vec::from_iter(last.tlvs.iter().flat_map(Tlv::traced));
        assert_eq!((path.len(), path[0]), (4, data.grandmaster));
        assert_eq!(run.alarms(), Vec::<String>::new(), "{mechanism}");
    }
}

#[test]
fn the_grandmaster_s_class_is_never_passed_on_with_another_time() {
    let rest = [boundaries(&["a", "b"]), links(&["gm", "a", "b", "pmu1"])];
    let late = fault("0s", "gm", "\"stop\"") + &fault("20s", "gm", "\"restart\"");
    let run = run(&(with(120, "", &rest) + &late + &fault("80s", "gm", "\"stop\"")));
    let classes =
        |window| Vec::from_iter(run.some_samples(secs(window)).iter().map(|own| own.class));
    assert!(classes(10..20).iter().all(|class| *class == 248));
    assert!(classes(70..80).iter().all(|class| *class == 6));
    assert!(classes(92..120).iter().all(|class| *class == 248));
    // The clocks began 100 ms off.
    for (at, name, event) in &run.events {
        if let (vouchtime_clock::Event::Sample(sample), "pmu1") = (event, name.as_str())
            && sample.class == 6
        {
            let error = sample.master.since_epoch() - vouchtime_sim::START - *at;
            assert!((error - Span::secs(37)).abs() < Span::millis(5), "{error} at {at}");
        }
    }
    assert!(run.worst_error(secs(80..120)) < Span::micros(2));
}

#[test]
fn a_ring_has_one_passive_port_which_takes_over_without_a_step() {
    let rest = [
        boundaries(&["a", "b", "c"]),
        links(&["gm", "a", "b", "pmu1"]),
        links(&["a", "c", "b"]),
        link_fault("60s", ["a", "b"], "down"),
    ];
    let run = run(&with(100, "", &rest));
    let passive = |by| {
        ["a", "b", "c"]
            .map(|name| run.ports(name, by))
            .concat()
            .iter()
            .filter(|own| **own == "passive")
            .count()
    };
    assert_eq!((passive(59), passive(100)), (1, 0));
    assert_eq!(run.ports("b", 100), ["faulty", "master", "slave"]);
    assert!(run.worst_error(secs(50..100)) < Span::nanos(300));
    assert_eq!(run.state(100), State::Locked);
}

#[test]
fn a_ring_whose_grandmaster_has_gone_stops_claiming_its_class() {
    let rest = [
        boundaries(&["a", "b", "c"]),
        links(&["gm", "a", "b", "pmu1"]),
        links(&["b", "c", "a"]),
        fault("50s", "gm", "\"stop\""),
    ];
    let run = run(&with(100, "", &rest));
    assert!(run.some_samples(secs(75..100)).iter().all(|own| own.class == 248));
}

#[test]
fn the_ports_turn_round_when_the_better_grandmaster_stops() {
    let spare = node("spare", "grandmaster", &format!("{SOURCED}\nsettings.priority2 = 200"));
    let rest = [
        spare,
        boundaries(&["a"]),
        links(&["gm", "a", "pmu1"]),
        link("spare", "a"),
        fault("50s", "gm", "\"stop\""),
    ];
    let run = run(&with(100, "", &rest));
    assert_eq!(run.ports("a", 49), ["slave", "master", "master"]);
    assert_eq!(run.ports("spare", 49), ["passive"]);
    assert_eq!(run.ports("a", 100), ["master", "master", "slave"]);
    assert!(run.worst_error(secs(40..100)) < Span::micros(1));
    assert!(run.some_samples(secs(95..100)).iter().all(|own| own.class == 6));
}

#[test]
fn gptp_passes_time_over_bridges_but_not_over_a_link_that_is_too_long() {
    let settings = "profile = \"802.1as\"\nmax-link-delay = \"800ns\"";
    let text = with(60, settings, &[boundaries(&["a"]), links(&["gm", "a", "pmu1"])]);
    let near = run(&text);
    assert!(near.worst_error(secs(45..60)) < Span::nanos(100));
    assert!(messages(&near).all(|own| own.header.major_sdo_id == 1));
    let far = run(&(text + "model.delay = \"2us\"\n"));
    assert_eq!((far.state(60), far.samples(secs(0..60)).len()), (State::Listening, 0));
}

#[test]
fn the_telecom_election_ignores_priority1_and_heeds_local_priorities() {
    let followed =
        |priorities: &str| {
            let rest = [
                node("spare", "grandmaster", &format!("{SOURCED}\nsettings.priority1 = 1")),
                node(
                    "a",
                    "slave",
                    &format!("boundary = true\nsettings.port-priorities = {priorities}"),
                ),
                links(&["gm", "a", "pmu1"]),
                link("spare", "a"),
            ];
            let run = run(&with(40, "profile = \"g.8275.1\"\nlog-sync-interval = -4", &rest)
                .replacen("log-sync-interval = -3\n", "", 1));
            assert_eq!(run.state(40), State::Locked);
            run.ports("a", 40).iter().position(|own| *own == "slave")
        };
    assert_eq!([followed("[1, 128, 128]"), followed("[128, 128, 1]")], [Some(0), Some(2)]);
}
