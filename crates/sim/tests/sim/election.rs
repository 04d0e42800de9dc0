//! Who serves: standby grandmasters, foreign ones, and the plain election.

use vouchtime_auth::Reason;
use vouchtime_clock::{Event, Notice, State};
use vouchtime_sim::attack::Direction::{Down, Up};
use vouchtime_wire::{Body, Flags, Span};

use crate::harness::*;

const STANDBY: &str = "clock = { offset = \"2s\", drift = \"30ppm\" }\nsettings = { priority1 = 200, listen = \"4s\" }";
const FOREIGN: &str = "plain = true\nsettings = { priority1 = 1 }";

/// The grandmaster listens, and has a foreign one on its second port from the start.
fn beside_foreign(settings: &str, foreign: &str) -> String {
    let own = format!("[[node]]\nname = \"gm\"\nsettings = {{ listen = \"3s\", {settings} }}\n");
    chain(0, 30, "") + &own + &grandmaster("foreign", "gm", foreign)
}

#[test]
fn a_standby_is_silent_and_then_carries_the_same_time_on_signed_or_plain() {
    let text = chain(1, 40, "")
        + &grandmaster("standby", "tc1", STANDBY)
        + &fault("20s", "gm", "\"stop\"");
    for text in [plain(&text), text] {
        let run = run(&text);
        assert_eq!(run.port_states("standby", 0), ["listening", "passive", "master"]);
        assert_ne!(
            run.samples(secs(19..20))[0].grandmaster,
            run.samples(secs(39..40))[0].grandmaster
        );
        assert_eq!((run.outcome.steps, run.state(40)), (1, State::Locked));
        assert!(
            run.outcome.utc_error_max < Span::nanos(500) && run.outcome.outage_max < Span::secs(6)
        );
        let senders =
            messages(&run).take(300).filter(|message| matches!(message.body, Body::Sync(_)));
        assert_eq!(
            std::collections::HashSet::<_>::from_iter(senders.map(|sync| sync.header.source)).len(),
            1
        );
    }
}

#[test]
fn a_returning_grandmaster_learns_the_time_before_it_takes_over() {
    let faults = fault("15s", "gm", "\"stop\"")
        + &fault("16s", "gm", "\"step\"\nby = \"1h\"")
        + &fault("30s", "gm", "\"restart\"");
    let text = listening(&chain(1, 60, ""))
        .replace("log-sync-interval = -3", "")
        .replace("\"5s\"", "\"12s\"");
    let run = run(&(text + &grandmaster("standby", "tc1", STANDBY) + &faults));
    assert_eq!(
        run.port_states("gm", 0),
        ["listening", "master", "listening", "pre-master", "master"]
    );
    assert_eq!(run.port_states("standby", 0), ["listening", "passive", "master", "passive"]);
    assert_eq!((run.outcome.steps, run.samples(secs(59..60))[0].grandmaster.as_str()), (1, "gm"));
    assert!(run.outcome.utc_error_max < Span::micros(2));
}

#[test]
fn a_standby_with_a_source_does_not_carry_on_a_time_that_its_source_rules_out() {
    let wrong = "[[node]]\nname = \"gm\"\nclock = { offset = \"1s\" }\n";
    let standby = grandmaster(
        "standby",
        "tc1",
        "source = \"host\"\nsettings = { priority1 = 200, listen = \"4s\" }",
    );
    let text = chain(1, 40, wrong).replace("\"5s\"", "\"30s\"")
        + &standby
        + &fault("20s", "gm", "\"stop\"");
    let run = run(&text);
    assert_eq!((run.count("pmu1", Reason::TimeJump), run.outcome.steps), (1, 2));
    assert!(run.outcome.utc_error_max < Span::nanos(250));
}

#[test]
fn the_grandmaster_whose_source_is_lost_yields_to_the_one_that_has_its_own() {
    let nodes = "[[node]]\nname = \"gm\"\nsource = \"host\"\nsettings = { priority2 = 1 }\n"
        .to_owned()
        + &grandmaster(
            "standby",
            "tc1",
            "source = \"host\"\nclock = { drift = \"9ppm\" }\nsettings = { listen = \"4s\" }",
        );
    let faults = fault("20s", "gm", "\"lose-source\"") + &fault("50s", "gm", "\"regain-source\"");
    let run = run(&(chain(1, 100, &nodes) + &faults));
    let followed = |second| run.samples(secs(second..second + 1))[0].grandmaster.to_string();
    assert_eq!([19, 45, 99].map(followed), ["gm", "standby", "gm"]);
    assert_eq!((run.outcome.steps, run.alarms()), (1, vec![]));
    assert!(run.outcome.utc_error_max < Span::nanos(250) && run.outcome.outage_max < Span::secs(1));
}

#[test]
fn beside_a_foreign_grandmaster_it_waits_says_why_and_serves_once_that_has_gone() {
    let run = run(&(beside_foreign("", FOREIGN) + &fault("15s", "foreign", "\"stop\"")));
    assert!(
        run.when("gm", |event| *event == Event::Notice(Notice::WaitingForForeign { port: 1 }))
            .is_some()
    );
    assert!(run.count("gm", Reason::ForeignGrandmaster) >= 14);
    let serves = |index| {
        run.when("gm", |e| matches!(e, Event::Port { port, state } if *port == index && state.as_str() == "master"))
    };
    assert!(secs(3..4).contains(&serves(0).unwrap()) && secs(17..20).contains(&serves(1).unwrap()));
}

#[test]
fn a_foreign_grandmaster_that_rarely_announces_is_known_by_its_syncs() {
    let text = beside_foreign("", FOREIGN);
    let run = run_tapped(&text, 1, Down, |_, message, _| match message.body {
        Body::Announce(_) => vec![],
        _ => pass(message),
    });
    assert_eq!(run.port_states("gm", 1), ["listening"]);
}

#[test]
fn it_serves_beside_a_foreign_grandmaster_if_told_to_or_if_it_was_there_first() {
    let late = "plain = true\nsettings = { priority1 = 1, listen = \"10s\" }";
    for text in
        [beside_foreign("take-over = true", FOREIGN), beside_foreign("policy = \"monitor\"", late)]
    {
        let run = run(&text);
        assert_eq!(run.port_states("gm", 1), ["listening", "master"]);
        assert!(run.count("gm", Reason::ForeignGrandmaster) > 10);
    }
}

#[test]
fn an_unsigned_announce_does_not_keep_a_standby_from_taking_over() {
    // It comes through a clock that passes plain time on.
    let text = chain(1, 40, "[[node]]\nname = \"tc1\"\nsettings = { policy = \"monitor\" }\n")
        + &grandmaster("standby", "tc1", STANDBY)
        + &grandmaster(
            "foreign",
            "tc1",
            "plain = true\nsettings = { priority1 = 1, listen = \"8s\" }",
        )
        + &fault("20s", "gm", "\"stop\"");
    let run = run(&text);
    assert_eq!(run.port_states("standby", 0), ["listening", "passive", "master"]);
    assert_eq!(run.samples(secs(39..40))[0].grandmaster.as_str(), "standby");
    for node in ["gm", "standby", "tc1", "pmu1"] {
        assert!(run.count(node, Reason::ForeignGrandmaster) > 10, "{node}");
    }
}

#[test]
fn a_plain_grandmaster_yields_to_a_better_one_and_not_to_a_worse() {
    for (priority, states) in
        [(1, &["listening", "master", "passive"][..]), (200, &["listening", "master"])]
    {
        let other = grandmaster(
            "other",
            "tc1",
            &format!("settings = {{ priority1 = {priority}, listen = \"10s\" }}"),
        );
        assert_eq!(run(&plain(&(chain(1, 20, "") + &other))).port_states("gm", 0), states);
    }
}

#[test]
fn a_plain_master_needs_two_announces_fewer_than_255_steps_and_no_alternate_flag() {
    for case in 0..4 {
        let mut count = 0;
        let run = run_tapped(&plain(&chain(0, 12, "")), 0, Down, move |_, mut message, _| {
            let Body::Announce(data) = &mut message.body else { return pass(message) };
            count += 1;
            match case {
                0 => data.steps_removed = 254,
                1 => data.steps_removed = 255,
                2 => message.header.flags = message.header.flags | Flags::ALTERNATE_MASTER,
                _ if count % 5 != 0 => return vec![],
                _ => {}
            }
            pass(message)
        });
        assert_eq!(run.outcome.accepted > 0, case == 0, "{case}");
    }
}

#[test]
fn a_slave_that_requires_a_class_refuses_a_worse_one_by_name() {
    let text = chain(1, 40, "max-clock-class = 7\n[[node]]\nname = \"gm\"\nsource = \"host\"\n")
        + &fault("20s", "gm", "\"lose-source\"");
    let run = run(&text);
    assert_eq!(run.alarms(), ["pmu1: clock-class, path from gm"]);
    assert_eq!(
        (run.state(20), run.state(40), run.samples(secs(26..40)).len()),
        (State::Locked, State::Holdover, 0)
    );
}

#[test]
fn a_restart_does_not_step_a_good_clock_however_noisy_its_timestamps() {
    let restarts: String =
        (1..8).map(|n| fault(&format!("{}s", 20 * n), "pmu1", "\"restart\"")).collect();
    let text = chain(2, 160, "[clocks]\nstack-jitter = \"30us\"\n")
        .replace("log-sync-interval = -3", "")
        + &restarts;
    for text in [plain(&text), text] {
        let run = run(&text);
        assert_eq!((run.outcome.steps, run.state(160)), (1, State::Locked));
    }
}

#[test]
fn a_grandmaster_that_is_kept_from_its_predecessors_syncs_still_starts_within_the_probes() {
    let better = "clock = { offset = \"1h\", drift = \"20ppm\" }\nsettings = { priority1 = 1, listen = \"5s\" }";
    let run = run_tapped(
        &(chain(1, 50, "") + &grandmaster("better", "tc1", better)),
        2,
        Up,
        |_, message, _| match message.body {
            Body::FollowUp(_) => vec![],
            _ => pass(message),
        },
    );
    assert_eq!(
        (run.samples(secs(49..50))[0].grandmaster.as_str(), run.outcome.steps),
        ("better", 1)
    );
    assert!(run.outcome.utc_error_max < Span::micros(100));
}

#[test]
fn a_plain_standby_carries_an_arbitrary_timescale_on_as_utc() {
    let text = chain(1, 40, "[[node]]\nname = \"gm\"\nclock = { offset = \"-37s\" }\n")
        + &grandmaster("standby", "tc1", STANDBY)
        + &fault("20s", "gm", "\"stop\"");
    let run = run_tapped(&plain(&text), 0, Down, |_, mut message, _| {
        message.header.flags.0 &= !Flags::PTP_TIMESCALE.0;
        pass(message)
    });
    assert_eq!(
        (run.outcome.steps, run.alarms(), run.samples(secs(39..40))[0].utc.offset),
        (1, vec![], 37)
    );
    assert!(run.outcome.utc_error_max < Span::micros(1));
}

#[test]
fn a_standby_that_serves_one_lan_keeps_to_the_time_of_the_other() {
    let wandering = "clock = { offset = \"2s\", swing = \"1ppm\", swing-period = \"300s\" }\nsettings = { priority1 = 200, listen = \"4s\" }";
    let text = chain(1, 120, "")
        + &grandmaster("standby", "tc1", wandering)
        + &link("gm", "standby")
        + &link_fault("20s", ["gm", "tc1"], "down");
    let run = run(&text);
    assert_eq!(
        (run.samples(secs(119..120))[0].grandmaster.as_str(), run.outcome.steps),
        ("standby", 1)
    );
    assert!(run.outcome.utc_error_max < Span::micros(1), "{}", run.outcome.utc_error_max);
}
