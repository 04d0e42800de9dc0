//! Single nodes, fed frame by frame: what a transparent clock passes on, and what it does not.
#![allow(clippy::unwrap_used)]

use std::cell::Cell;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::*;
use vouchtime_clock::*;
use vouchtime_wire::record::*;
use vouchtime_wire::*;

const STRANGER: PortIdentity = PortIdentity { clock: ClockIdentity([9; 8]), number: 1 };
const OTHER_DOMAIN: u8 = 7;

/// How much faster a node's oscillator runs than true time, and its system clock than that.
#[derive(Clone, Copy, Default)]
struct Rates(f64, f64);

impl Rates {
    fn at(self, time: Span) -> Reading {
        let local = Span::nanos((time + time.times(self.0)).as_nanos() as i64);
        let wall = Span::secs(1_800_000_000) + local + local.times(self.1);
        Reading {
            local: Instant::at(local),
            wall: Instant::at(wall),
            error: Span::nanos(if self.0 == 0.0 { 0 } else { 1 }),
            wall_error: Span::ZERO,
        }
    }
}

fn site() -> Site {
    let nodes = [("gm", Role::Grandmaster), ("tc1", Role::TransparentClock), ("pmu1", Role::Slave)];
    Site::generate(
        &nodes.map(|(name, role)| (name.parse().unwrap(), role)),
        0..2_000_000_000,
        &mut ChaCha20Rng::seed_from_u64(1),
    )
    .unwrap()
}

/// A node whose every port takes its own time to send: port `n` takes `n + 1` microseconds.
struct Bench {
    node: Node,
    now: Span,
    rates: Rates,
    events: Vec<Event>,
}

impl Bench {
    fn new(site: &Site, index: usize, ports: u8, configure: impl Fn(&mut Settings)) -> Self {
        let member = site.roster.members()[index].clone();
        let ports = (0..ports)
            .map(|port| PortSettings::new(MacAddr(2, 0, 0, 0, index as u8, port)))
            .collect();
        let mut settings = Settings::new(member.roles[0], member.name.clone(), ports);
        settings.listen = Some(Span::ZERO);
        configure(&mut settings);
        let credentials =
            Credentials { roster: site.roster.clone(), member, keys: site.keys[index].clone() };
        let node = Node::new(
            settings,
            Some(credentials),
            ChaCha20Rng::seed_from_u64(index as u64),
            Rates::default().at(Span::ZERO),
        );
        Self { node, now: Span::ZERO, rates: Rates::default(), events: Vec::new() }
    }

    fn transparent_clock() -> Self {
        Self::new(&site(), 1, 3, |_| {})
    }

    /// Each frame that the node then sends, with its port.
    fn drain(&mut self) -> Vec<(usize, Vec<u8>)> {
        let mut sent = Vec::new();
        loop {
            if let Some(Transmit { port, frame, token }) = self.node.poll_transmit() {
                sent.push((port, frame));
                let left = self.rates.at(self.now + Span::micros(port as i64 + 1));
                token.into_iter().for_each(|token| {
                    self.node.handle_tx_timestamp(self.rates.at(self.now), token, left)
                });
            } else if let Some(job) = self.node.poll_job() {
                self.node.handle_job_done(self.rates.at(self.now), job.run(&Blst));
            } else {
                self.events.extend(std::iter::from_fn(|| self.node.poll_event()));
                return sent;
            }
        }
    }

    fn wake(&mut self, now: Span) -> Vec<(usize, Vec<u8>)> {
        self.now = now;
        self.node.handle_timeout(self.rates.at(now));
        self.drain()
    }

    fn feed_frame(&mut self, port: usize, frame: &[u8]) -> Vec<(usize, Vec<u8>)> {
        self.node.handle_frame(self.rates.at(self.now), port, frame, Some(self.rates.at(self.now)));
        self.drain()
    }

    fn feed(&mut self, port: usize, payload: &[u8]) -> Vec<(usize, Vec<u8>)> {
        let frame = Frame {
            destination: PRIMARY_MULTICAST,
            source: MacAddr(2, 9, 9, 9, 9, 9),
            vlan: None,
            payload,
        };
        let sent = self.feed_frame(port, &frame.encode());
        sent.into_iter()
            .map(|(port, frame)| (port, Frame::decode(&frame).unwrap().payload.to_vec()))
            .collect()
    }

    fn reasons(&self) -> Vec<Reason> {
        self.events
            .iter()
            .filter_map(|event| {
                if let Event::Rejected { rejection, .. } = event {
                    Some(rejection.reason)
                } else {
                    None
                }
            })
            .collect()
    }
}

fn message(domain: u8, body: Body) -> Message {
    let mut message = Message::new(domain, STRANGER, 5, body);
    message.tlvs.push(Tlv { kind: 0x7f42, value: vec![1, 2, 3, 4] });
    message
}

fn decode(frame: &[u8]) -> Message {
    Message::decode(Frame::decode(frame).unwrap().payload).unwrap()
}

#[test]
fn version_1_signaling_and_management_go_out_of_every_other_port_once() {
    let management = Management {
        target: STRANGER,
        starting_boundary_hops: 1,
        boundary_hops: 1,
        action: 0,
        reserved: 0,
    };
    let mut payloads = vec![[&[0, 1][..], &[0x55; 122]].concat()];
    for domain in [0, OTHER_DOMAIN] {
        payloads.extend(
            [Body::Signaling(STRANGER), Body::Management(management)]
                .map(|body| message(domain, body).encode()),
        );
    }
    let mut clock = Bench::transparent_clock();
    for payload in payloads {
        assert_eq!(clock.feed(1, &payload), [(0, payload.clone()), (2, payload.clone())]);
        assert_eq!(clock.feed(2, &payload), [], "a ring brought it back");
    }
    assert_eq!(clock.reasons(), []);
}

#[test]
fn end_to_end_delay_and_future_versions_are_dropped() {
    let mut clock = Bench::transparent_clock();
    let response = Response { timestamp: Timestamp::ZERO, requester: STRANGER };
    for domain in [0, OTHER_DOMAIN] {
        for body in [Body::DelayReq(Timestamp::ZERO), Body::DelayResp(response)] {
            assert_eq!(clock.feed(0, &message(domain, body).encode()), []);
        }
    }
    let mut future = message(0, Body::Signaling(STRANGER)).encode();
    future[1] = 3;
    assert_eq!(clock.feed(0, &future), []);
    assert_eq!(clock.reasons(), [Reason::UnknownVersion]);
}

#[test]
fn another_domains_sync_gets_each_ports_own_residence_in_either_order() {
    let mut sync = message(OTHER_DOMAIN, Body::Sync(Timestamp::ZERO));
    sync.header.flags = Flags::TWO_STEP;
    let mut follow_up = message(OTHER_DOMAIN, Body::FollowUp(Timestamp::ZERO));
    follow_up.header.correction = Correction(1);
    let corrected = |micros| {
        let mut message = follow_up.clone();
        message.header.correction = Correction(1).plus(Span::micros(micros));
        message.encode()
    };
    for order in [[&sync, &follow_up], [&follow_up, &sync]] {
        let mut clock = Bench::transparent_clock();
        let sent: Vec<_> =
            order.iter().flat_map(|message| clock.feed(0, &message.encode())).collect();
        assert_eq!(
            sent,
            [(1, sync.encode()), (2, sync.encode()), (1, corrected(2)), (2, corrected(3))]
        );
        assert_eq!(clock.feed(1, &sync.encode()), [], "a ring brought it back");
    }
}

#[test]
fn a_one_step_sync_leaves_as_two_steps() {
    let origin = Timestamp::floor(Instant::<Master>::at(Span::secs(42)));
    let sent =
        Bench::transparent_clock().feed(2, &message(OTHER_DOMAIN, Body::Sync(origin)).encode());
    let [sync, follow_up] = [0, 2].map(|index| Message::decode(&sent[index].1).unwrap());
    assert!(sync.header.flags.contains(Flags::TWO_STEP));
    assert_eq!(
        (follow_up.body, follow_up.header.correction),
        (Body::FollowUp(origin), Span::micros(1).into())
    );
}

#[test]
fn unsigned_time_of_our_own_domain_goes_no_further() {
    let mut clock = Bench::transparent_clock();
    for body in [Body::Sync(Timestamp::ZERO), Body::FollowUp(Timestamp::ZERO)] {
        assert_eq!(clock.feed(0, &message(0, body).encode()), []);
    }
    assert_eq!(clock.reasons(), [Reason::Unsigned; 2]);
}

#[test]
fn a_flood_uses_up_its_own_ports_budget_and_no_others() {
    for (body, allowed) in
        [(Body::Signaling(STRANGER), 1024), (Body::PdelayReq(Timestamp::ZERO, [0; 10]), 512)]
    {
        let mut clock = Bench::transparent_clock();
        let mut served = |port, sequence| {
            let mut message = message(0, body);
            message.header.sequence = sequence;
            !clock.feed(port, &message.encode()).is_empty()
        };
        assert_eq!((0..2000).filter(|&sequence| served(0, sequence)).count(), allowed);
        assert!(served(1, 2000));
    }
}

#[test]
fn an_event_message_without_a_timestamp_is_skipped() {
    let mut clock = Bench::transparent_clock();
    let payload = message(0, Body::PdelayReq(Timestamp::ZERO, [0; 10])).encode();
    let frame = Frame {
        destination: PEER_DELAY_MULTICAST,
        source: MacAddr(2, 9, 9, 9, 9, 9),
        vlan: None,
        payload: &payload,
    };
    clock.node.handle_frame(Rates::default().at(Span::ZERO), 1, &frame.encode(), None);
    assert_eq!(clock.drain(), []);
    assert_eq!(clock.events, [Event::Notice(Notice::NoTimestamp { port: 1 })]);
}

#[test]
fn a_port_sends_bare_syncs_only_while_it_hears_nobody_who_signs() {
    let site = site();
    let mut grandmaster = Bench::new(&site, 0, 1, |_| {});
    let mut sync_length = |second, requester: Option<ClockIdentity>| {
        if let Some(clock) = requester {
            let request = Message::new(
                0,
                PortIdentity { clock, number: 1 },
                0,
                Body::PdelayReq(Timestamp::ZERO, [0; 10]),
            );
            grandmaster.feed(0, &request.encode());
        }
        let sent = grandmaster.wake(Span::secs(second));
        sent.iter()
            .map(|(_, frame)| decode(frame))
            .find(|message| matches!(message.body, Body::Sync(_)))
            .map(|sync| sync.encode().len())
    };
    assert_eq!(sync_length(1, None), None);
    assert_eq!(sync_length(2, None), Some(SYNC_LEN));
    assert_eq!(sync_length(3, Some(STRANGER.clock)), Some(44));
    assert_eq!(sync_length(4, Some(site.roster.members()[2].signer.clock)), Some(SYNC_LEN));
    assert_eq!(sync_length(5, Some(STRANGER.clock)), Some(SYNC_LEN));
}

/// Runs a grandmaster and a slave back to back for five seconds, through `edit`. Returns the slave.
fn back_to_back(
    site: &Site,
    vlans: [u16; 2],
    rates: [Rates; 2],
    edit: impl Fn(&mut Message, &mut Option<Vlan>),
) -> Bench {
    let tagged = |id| move |settings: &mut Settings| settings.vlan = Some(Vlan { id, priority: 4 });
    let mut ends =
        [Bench::new(site, 0, 1, tagged(vlans[0])), Bench::new(site, 2, 1, tagged(vlans[1]))];
    (ends[0].rates, ends[1].rates) = rates.into();
    for tick in 0..100 {
        for first in [0, 1] {
            let mut now = Span::millis(50 * tick + first as i64);
            let (mut frames, mut from) = (ends[first].wake(now), first);
            while !frames.is_empty() {
                (now, from) = (now + Span::micros(2), 1 - from);
                ends[from].now = now;
                let mut deliver = |(_, bytes): &(usize, Vec<u8>)| {
                    let (mut frame, mut message) = (Frame::decode(bytes).unwrap(), decode(bytes));
                    edit(&mut message, &mut frame.vlan);
                    ends[from]
                        .feed_frame(0, &Frame { payload: &message.encode(), ..frame }.encode())
                };
                frames = frames.iter().flat_map(&mut deliver).collect();
            }
        }
    }
    let [_, slave] = ends;
    slave
}

fn samples(slave: &Bench) -> usize {
    slave.events.iter().filter(|event| matches!(event, Event::Sample(_))).count()
}

#[test]
fn a_rewritten_tag_is_harmless_and_another_configured_vlan_is_named() {
    for seen in [None, Some(Vlan { id: 9, priority: 0 })] {
        let slave = back_to_back(&site(), [5, 5], Default::default(), |_, tag| *tag = seen);
        assert_eq!((samples(&slave), slave.reasons()), (5, vec![]));
    }
    let slave = back_to_back(&site(), [5, 6], Default::default(), |_, _| {});
    assert_eq!(samples(&slave), 0);
    assert!(slave.reasons().contains(&Reason::WrongVlan));
}

/// A site whose grandmaster also has an older key, which is valid `until` then.
fn with_an_old_key(until: u64) -> (Site, Notary) {
    let mut site = site();
    let keys = Arc::new(NodeKeys::generate(&mut ChaCha20Rng::seed_from_u64(2)));
    let mut members: Vec<Member> =
        site.roster.members().iter().map(|member| Member::clone(member)).collect();
    let (name, signer) = (members[0].name.clone(), Signer { generation: 0, ..members[0].signer });
    members.push(Member::new(name, signer, vec![Role::Grandmaster], 0..until, keys.public()));
    site.roster = Roster::issue(&site.authority, site.roster.site(), 2, members).unwrap().into();
    let scope = Scope { site: site.roster.site(), domain: 0, vlan: 0 };
    (site, Notary { scope, signer, keys })
}

#[test]
fn what_an_earlier_key_said_of_a_neighbours_clock_does_not_outlast_it() {
    let ((site, notary), answers) = (with_an_old_key(1_700_000_000), Cell::new(0));
    let slave = back_to_back(&site, [0, 0], Default::default(), |message, _| {
        if let Ok(Some((_, mut proof))) = message.record::<PeerDelayProof>()
            && message.header.source.clock == notary.signer.clock
            && answers.replace(answers.get() + 1) < 2
        {
            for time in [&mut proof.request_received, &mut proof.response_sent] {
                *time = Timestamp::floor(time.instant::<Peer>().unwrap() + Span::millis(5));
            }
            notary.sign_peer_delay(message, PeerDelayProof { generation: 0, ..proof });
        }
    });
    assert!(!slave.reasons().contains(&Reason::PeerDelayImpossible), "{:?}", slave.reasons());
    assert!(samples(&slave) >= 3 && answers.get() > 4);
}

#[test]
fn peer_delay_under_an_expired_key_supports_no_sync() {
    for (until, expected) in [(2_000_000_000, 5), (1_700_000_000, 0)] {
        let (site, notary) = with_an_old_key(until);
        let slave = back_to_back(&site, [0, 0], Default::default(), |message, _| {
            if let Ok(Some((_, proof))) = message.record::<PeerDelayProof>()
                && message.header.source.clock == notary.signer.clock
            {
                notary.sign_peer_delay(message, PeerDelayProof { generation: 0, ..proof });
            }
        });
        assert_eq!(samples(&slave), expected);
        assert_eq!(slave.reasons().contains(&Reason::OutOfDate), expected == 0);
    }
}

/// The oscillators are well within 200 ppm of each other, but the served time is not.
#[test]
fn a_grandmaster_whose_source_is_being_slewed_contradicts_no_probe() {
    let slave =
        back_to_back(&site(), [0, 0], [Rates(50e-6, 190e-6), Rates(-50e-6, 0.0)], |_, _| {});
    assert_eq!((samples(&slave), slave.reasons()), (5, vec![]));
}

#[test]
fn management_from_another_vlan_is_not_let_into_ours() {
    let mut clock = Bench::transparent_clock();
    let payload = message(0, Body::Signaling(STRANGER)).encode();
    let frame = Frame {
        destination: PRIMARY_MULTICAST,
        source: MacAddr(2, 9, 9, 9, 9, 9),
        vlan: Some(Vlan { id: 9, priority: 0 }),
        payload: &payload,
    };
    assert_eq!(clock.feed_frame(0, &frame.encode()), []);
    assert_eq!(clock.reasons(), [Reason::WrongVlan]);
}

#[test]
fn of_two_copies_of_a_plain_sync_the_earliest_counts() {
    let (mut clock, mut sync) =
        (Bench::transparent_clock(), message(OTHER_DOMAIN, Body::Sync(Timestamp::ZERO)));
    sync.header.flags = Flags::TWO_STEP;
    assert_eq!(clock.feed(0, &sync.encode()).len(), 2);
    clock.now = Span::millis(1);
    assert_eq!(clock.feed(0, &sync.encode()), []);
    let sent = clock.feed(0, &message(OTHER_DOMAIN, Body::FollowUp(Timestamp::ZERO)).encode());
    assert_eq!(Message::decode(&sent[0].1).unwrap().header.correction, Span::micros(2).into());
}

/// The managementId and data, or the error, of each answer that a two-port clock gives.
fn manage(is_signed: bool, target: PortIdentity, action: u8, id: u16) -> Vec<(u16, Vec<u8>)> {
    let mut bench = Bench::new(&site(), 2, 2, |_| {});
    if !is_signed {
        let ports = [1, 2].map(|port| PortSettings::new(MacAddr(2, 0, 0, 0, 0, port)));
        let settings = Settings::new(Role::Slave, "pmu1".parse().unwrap(), ports.into());
        bench.node =
            Node::new(settings, None, ChaCha20Rng::seed_from_u64(0), bench.rates.at(bench.now));
    }
    let body =
        Management { target, starting_boundary_hops: 1, boundary_hops: 1, action, reserved: 0 };
    let mut request = Message::new(0, STRANGER, 5, Body::Management(body));
    request.tlvs.push(Tlv { kind: 1, value: [id.to_be_bytes(), [9, 0]].concat() });
    let answers = bench.feed(1, &request.encode()).into_iter().map(|(port, answer)| {
        let mut answer = Message::decode(&answer).unwrap();
        assert!(
            port == 1 && matches!(answer.body, Body::Management(body) if body.target == STRANGER)
        );
        answer.tlvs.pop().map(|tlv| (tlv.kind, tlv.value)).unwrap()
    });
    answers.collect()
}

#[test]
fn a_plain_clock_answers_get_refuses_set_and_a_signed_one_does_neither() {
    use vouchtime_wire::management::action::*;
    let all = PortIdentity { clock: ClockIdentity::ALL, number: u16::MAX };
    let (priority1, port_data_set) = (0x2005, 0x2004);
    assert_eq!(manage(false, all, GET, priority1), [(1, vec![0x20, 5, 128, 0])]);
    assert_eq!(manage(false, all, SET, priority1), [(2, vec![0, 5, 0x20, 5, 0, 0, 0, 0])]);
    assert_eq!(manage(false, all, GET, 0xc003), [(2, vec![0, 6, 0xc0, 3, 0, 0, 0, 0])]);
    assert_eq!(manage(false, all, GET, port_data_set).len(), 2);
    assert_eq!(manage(false, PortIdentity { number: 2, ..all }, GET, port_data_set).len(), 1);
    assert_eq!(manage(false, all, RESPONSE, priority1), []);
    assert_eq!(
        manage(false, PortIdentity { clock: ClockIdentity([3; 8]), ..all }, GET, priority1),
        []
    );
    assert_eq!(manage(true, all, GET, priority1), []);
}

#[test]
fn a_leap_that_the_source_announces_is_flagged_only_until_it_takes_that_back() {
    let mut grandmaster = Bench::new(&site(), 0, 1, |settings| settings.source = TimeSource::Host);
    // The bench's day is eight hours old, and a leap is flagged from noon.
    let afternoon = grandmaster.rates.at(Span::secs(5 * 3600));
    grandmaster
        .node
        .handle_source_report(afternoon, SourceReport::new(Span::micros(1), true, 0x20));
    let flags = [(1, None), (2, Some(true)), (3, Some(true)), (4, None)].map(|(second, leap)| {
        let second = second + 5 * 3600;
        let mut report = SourceReport::new(Span::micros(1), true, 0x20);
        report.leap = leap;
        grandmaster.node.handle_source_report(grandmaster.rates.at(Span::secs(second)), report);
        let mut sent =
            grandmaster.wake(Span::secs(second)).into_iter().map(|(_, frame)| decode(&frame));
        sent.find(|message| matches!(message.body, Body::Announce(_)))
            .unwrap()
            .header
            .flags
            .contains(Flags::LEAP_61)
    });
    assert_eq!(flags, [false, true, true, false]);
}

/// A plain slave with a shared key, after each of these Syncs: its sequenceId, when it comes in
/// seconds, and whether it is authentic.
fn refusals_of(syncs: impl Iterator<Item = (u16, i64, bool)>) -> Vec<Reason> {
    let association =
        |key| Association::parse(&format!("spp 0\n1 SHA256 {key}"), None, None).unwrap();
    let mut bench = Bench::new(&site(), 2, 1, |_| {});
    let mut settings = Settings::new(
        Role::Slave,
        "pmu1".parse().unwrap(),
        vec![PortSettings::new(MacAddr::zero())],
    );
    settings.authentication = Some(association("right").into());
    bench.node =
        Node::new(settings, None, ChaCha20Rng::seed_from_u64(0), bench.rates.at(bench.now));
    for (sequence, second, is_authentic) in syncs {
        let mut sync = Message::new(0, STRANGER, sequence, Body::Sync(Timestamp::ZERO));
        sync.header.log_interval = 0;
        association(if is_authentic { "right" } else { "wrong" }).protect(&mut sync);
        bench.now = Span::secs(second);
        bench.feed(0, &sync.encode());
    }
    bench.reasons().into_iter().filter(|reason| *reason != Reason::NoAnnounce).collect()
}

#[test]
fn the_authentication_tlv_refuses_forgeries_and_replays_and_recovers_after_any_burst() {
    for burst in [1, 2, 3, 10, 1000] {
        let syncs = (0..burst + 10).map(|n| ((65_530 + n) as u16, n, !(5..5 + burst).contains(&n)));
        assert_eq!(refusals_of(syncs), vec![Reason::BadAuthentication; burst as usize]);
    }
    let replayed = [(7, 0, true), (8, 1, true), (7, 2, true), (900, 2, true), (9, 2, true)];
    assert_eq!(refusals_of(replayed.into_iter()), [Reason::Replayed; 2]);
    let restarted = (0..8).map(|n| (if n < 2 { 500 + n } else { n } as u16, n, true));
    assert_eq!(refusals_of(restarted), [Reason::Replayed; 3]);
}
