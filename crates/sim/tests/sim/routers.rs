//! Signed time across routers. The simulator holds every bound against the truth in each run.

use std::collections::VecDeque;

use vouchtime_auth::Reason;
use vouchtime_clock::{Event, Notice, State};
use vouchtime_sim::attack::Direction::{Down, Up};
use vouchtime_wire::{Body, Message, Span};

use crate::harness::*;

fn servers(names: &[&str], duration: i64, settings: &str) -> String {
    let server = |name: &&str| {
        node(name, "grandmaster", &format!("source = \"host\"\nsettings.group = \"{name}\""))
    };
    let links: String = names.iter().map(|name| routed(name, "pmu1")).collect();
    network(duration, settings)
        + &names.iter().map(server).collect::<String>()
        + &node("pmu1", "slave", "")
        + &links
}

#[test]
fn the_bound_is_half_the_round_trip_even_against_insiders() {
    let run = run(&servers(&["gm"], 40, ""));
    assert_eq!((run.state(40), run.alarms()), (State::Locked, vec![]));
    assert!(run.worst_error(secs(20..40)) < Span::micros(10));
    for sample in run.some_samples(secs(20..40)) {
        let bounds = sample.voucher.as_ref().unwrap().bounds;
        assert!((Span::micros(50)..Span::micros(200)).contains(&bounds.insider), "{bounds:?}");
    }
    assert!(run.guarantee(40).utc_error.unwrap() < Span::micros(100));
}

#[test]
fn both_answers_together_are_no_longer_than_the_request() {
    let run = run(&servers(&["gm"], 10, ""));
    let longest = |is_it: fn(&Body) -> bool| {
        messages(&run).filter(|own| is_it(&own.body)).map(|own| own.encode().len()).max().unwrap()
    };
    let answers = longest(|own| matches!(own, Body::Sync(_)))
        + longest(|own| matches!(own, Body::Announce(_)));
    // The second answer has headers of its own: Ethernet's, IPv6's and UDP's.
    assert!(answers + 18 + 40 + 8 <= longest(|own| matches!(own, Body::DelayReq(_))), "{answers}");

    let cut = run_tapped(&servers(&["gm"], 10, ""), 0, Up, |_, mut message, _| {
        message.tlvs.retain(|own| own.is_record());
        pass(message)
    });
    assert!(messages(&cut).all(|own| matches!(own.body, Body::DelayReq(_))));
}

#[test]
fn delay_in_either_direction_moves_the_time_but_never_past_the_guarantee() {
    for name in ["one-way-delay", "reverse-delay", "hold-sync", "delay-ramp"] {
        let run = run(&(servers(&["gm"], 90, "") + &attack(name, 20..90, "amount = \"4ms\"")));
        assert!(run.outcome.bound_checks > 1_000, "{name}");
        assert!(run.outcome.over_max_guarantee.is_some(), "{name}");
        assert!(run.worst_error(secs(20..90)) <= Span::micros(2_100), "{name}");
    }
}

#[test]
fn an_answer_that_is_altered_early_or_old_gives_no_sample() {
    type Forgery = fn(Message, &mut VecDeque<Message>) -> Message;
    let forgeries: [(Forgery, Option<Reason>); 4] = [
        (
            |mut own, _| {
                if let Body::Announce(data) = &mut own.body {
                    data.utc_offset += 1;
                }
                own
            },
            Some(Reason::BadProbe),
        ),
        (
            |mut own, _| {
                if matches!(own.body, Body::Announce(_)) {
                    *own.tlvs.last_mut().unwrap().value.last_mut().unwrap() ^= 1;
                }
                own
            },
            Some(Reason::BadProbe),
        ),
        // A Sync that is sent ahead of the true one has to guess its nonce.
        (
            |mut own, _| {
                if matches!(own.body, Body::Sync(_)) {
                    *own.tlvs.last_mut().unwrap().value.last_mut().unwrap() ^= 1;
                }
                own
            },
            None,
        ),
        (|_, earlier| earlier.pop_front().unwrap(), None),
    ];
    for (index, (forge, reason)) in forgeries.into_iter().enumerate() {
        let mut earlier = VecDeque::new();
        let run = run_tapped(&servers(&["gm"], 40, ""), 0, Down, move |now, message, _| {
            match now < Span::secs(20) {
                true => {
                    earlier.push_back(message.clone());
                    pass(message)
                }
                false if now < Span::secs(30) => pass(forge(message, &mut earlier)),
                false => pass(message),
            }
        });
        assert_eq!(run.samples(secs(21..30)).len(), 0, "{index}");
        assert_eq!([run.state(29), run.state(40)], [State::Holdover, State::Locked], "{index}");
        assert!(reason.is_none_or(|own| run.count("pmu1", own) > 0), "{index}: {:?}", run.alarms());
        let is_silent = |own: &Event| matches!(own, Event::Notice(Notice::MasterSilent { .. }));
        assert!(secs(23..26).contains(&run.when("pmu1", is_silent).unwrap()), "{index}");
    }
}

#[test]
fn three_servers_outvote_a_spoofed_one_with_an_attacker_on_every_path() {
    let mut text = servers(&["a", "b", "c"], 120, "bad-sources = 1");
    text = text.replacen("settings.group", "settings.priority2 = 1\nsettings.group", 1);
    text += &(fault("40s", "a", "\"spoof\"") + "by = \"20ms\"\nover = \"60s\"\n");
    for (server, name) in [("a", "one-way-delay"), ("b", "reverse-delay"), ("c", "delay-ramp")] {
        text +=
            &attack(name, 20..120, &format!("amount = \"300us\"\nlink = [\"{server}\", \"pmu1\"]"));
    }
    let run = run(&text);
    assert!(run.some_samples(secs(30..40)).iter().all(|own| own.grandmaster.as_str() == "a"));
    assert!(run.some_samples(secs(110..120)).iter().all(|own| own.grandmaster.as_str() != "a"));
    assert!(run.count("pmu1", Reason::Outvoted) > 0);
    assert!(run.guarantee(120).utc_error.unwrap() < Span::millis(2));
}

#[test]
fn the_next_server_takes_over_and_a_revoked_one_is_not_followed() {
    for action in ["\"stop\"", "\"revoke\""] {
        let text = servers(&["a", "b"], 60, "").replacen(
            "settings.group",
            "settings.priority2 = 1\nsettings.group",
            1,
        );
        let run = run(&(text + &fault("30s", "a", action)));
        assert!(run.some_samples(secs(25..30)).iter().all(|own| own.grandmaster.as_str() == "a"));
        assert!(
            run.some_samples(secs(35..60)).iter().all(|own| own.grandmaster.as_str() == "b"),
            "{action}"
        );
        assert!(run.worst_error(secs(20..60)) < Span::micros(10), "{action}");
    }
}
