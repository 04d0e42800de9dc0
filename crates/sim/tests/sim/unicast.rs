//! Plain PTP by unicast: negotiated across routers, and for the delay alone.

use vouchtime_clock::{Event, Notice, State};
use vouchtime_wire::{Body, Flags, Message, MessageType, Negotiation, Packet, Span};

use crate::harness::*;

const NEGOTIATED: &str = "delay-mechanism = \"e2e\"\nunicast-listen = true\nunicast-duration = 10";

fn two_masters(duration: i64, settings: &str) -> String {
    let nodes = [
        node("pmu1", "slave", ""),
        node("gm", "grandmaster", "source = \"host\""),
        node("spare", "grandmaster", "source = \"host\"\nsettings.priority2 = 200"),
    ];
    plain(&network(duration, settings))
        + &nodes.concat()
        + &routed("gm", "pmu1")
        + &routed("spare", "pmu1")
}

#[test]
fn leases_are_renewed_without_a_gap_and_move_to_the_spare_and_back() {
    let faults = fault("40s", "gm", "\"stop\"") + &fault("60s", "gm", "\"restart\"");
    let run = run(&(two_masters(100, NEGOTIATED) + &faults));
    let ports = |window| Vec::from_iter(run.some_samples(secs(window)).iter().map(|own| own.port));
    assert_eq!(ports(10..40).len(), 240);
    assert!(ports(10..40).iter().chain(&ports(95..100)).all(|port| *port == 0));
    assert!(ports(47..60).iter().all(|port| *port == 1));
    assert!(
        run.worst_error(secs(30..100)) < Span::micros(10),
        "{}",
        run.worst_error(secs(30..100))
    );
    let is_silent = |own: &Event| {
        matches!(own, Event::Notice(Notice::MasterSilent { port: 0, has_refused: false, .. }))
    };
    let named = run.when("pmu1", is_silent).unwrap();
    assert!(secs(43..50).contains(&named), "{named}");
}

#[test]
fn a_master_that_is_no_longer_followed_acknowledges_it_and_sends_only_announces() {
    let settings = NEGOTIATED.replace("10", "1000") + "\nmax-clock-class = 7";
    let faults = fault("0s", "spare", "\"stop\"") + &fault("20s", "gm", "\"lose-source\"");
    let run = run(&(two_masters(60, &settings) + &faults));
    let all = Vec::from_iter(messages(&run));
    let acknowledges = |kind| {
        let step = Some(Negotiation::AcknowledgeCancel(kind));
        all.iter().position(|own| own.tlvs.iter().any(|own| Negotiation::of(own) == step)).unwrap()
    };
    let ended = acknowledges(MessageType::Sync).max(acknowledges(MessageType::DelayResp));
    let count =
        |part: &[Message], kind| part.iter().filter(|own| own.body.message_type() == kind).count();
    let (before, after) = all.split_at(ended);
    assert!(count(before, MessageType::Sync) > 100 && count(after, MessageType::Announce) > 20);
    assert_eq!(count(after, MessageType::Sync), 0);
}

#[test]
fn a_master_that_restarts_is_asked_again_long_before_its_lease_ends() {
    let text = two_masters(60, &NEGOTIATED.replace("10", "1000"));
    let run = run(&(text + &fault("0s", "spare", "\"stop\"") + &fault("30s", "gm", "\"restart\"")));
    assert_eq!((run.state(60), run.samples(secs(45..60)).len()), (State::Locked, 120));
}

#[test]
fn a_master_that_does_not_listen_grants_nothing() {
    let run = run(&two_masters(20, "delay-mechanism = \"e2e\""));
    assert_eq!(run.state(20), State::Listening);
    assert!(
        messages(&run).all(|own| matches!(own.body, Body::Signaling(_))
            || !own.header.flags.contains(Flags::UNICAST))
    );
}

#[test]
fn with_hybrid_delay_only_the_delay_messages_are_unicast() {
    let run = run(&plain(&chain(0, 30, "delay-mechanism = \"e2e\"\nhybrid-e2e = true")));
    assert!(run.worst_error(secs(20..30)) < Span::nanos(50));
    for (_, frame) in &run.frames {
        let packet = Packet::decode(frame).unwrap();
        let message = Message::decode(packet.payload).unwrap();
        let is_delay = matches!(message.body, Body::DelayReq(_) | Body::DelayResp(_));
        assert_eq!(
            [!packet.destination.is_multicast(), message.header.flags.contains(Flags::UNICAST)],
            [is_delay; 2]
        );
    }
}
