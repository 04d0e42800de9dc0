//! A client and a server, joined by nothing but bytes.
#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use rustls::{ClientConnection, ConnectionCommon, ServerConnection};
use vouchtime_auth::{Role, Site};
use vouchtime_nts::exchange::{self, ExchangeError, Referral};
use vouchtime_nts::tls::{self, Trust};
use vouchtime_nts::*;
use vouchtime_wire::{Instant, Leap, Span, Wall};

const NOW: i64 = 1_800_000_000;
const DAY: i64 = 86_400;
const REFERRAL: Referral = Referral { host: None, port: 1123 };

fn date(secs: i64) -> Instant<Wall> {
    Instant::at(Span::secs(secs))
}

fn keys() -> SessionKeys {
    SessionKeys::new([[1; 32], [2; 32]])
}

struct Pair {
    cookie_keys: CookieKeys,
    standing: Option<Standing>,
    time: Instant<Wall>,
    session: Session,
    rng: ChaCha20Rng,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha20Rng::seed_from_u64(seed);
        let cookie_keys = CookieKeys::generate(date(NOW), &mut rng);
        let response =
            exchange::respond(&exchange::request(), &keys(), &cookie_keys, &REFERRAL, &mut rng)
                .unwrap();
        let (session, referral) = Session::new(keys(), &response).unwrap();
        assert_eq!(referral, REFERRAL);
        let standing = Standing {
            stratum: 2,
            reference: *b"PTP\0",
            updated: date(NOW),
            error: Span::micros(100),
            leap: None,
        };
        Self { cookie_keys, standing: Some(standing), time: date(NOW), session, rng }
    }

    fn request(&mut self) -> Vec<u8> {
        self.session.request(&mut self.rng).unwrap()
    }

    /// The server takes 50 µs.
    fn answer(&mut self, request: &[u8], serves_plain: bool) -> Answer {
        let server = Server {
            cookie_keys: &self.cookie_keys,
            standing: self.standing.as_ref(),
            serves_plain,
        };
        let answer =
            server.answer(request, self.time, &|| self.time + Span::micros(50), &mut self.rng);
        if let Answer::Time(reply) | Answer::Nak(reply) = &answer {
            assert!(reply.len() <= request.len());
        }
        answer
    }

    fn reply(&mut self) -> Vec<u8> {
        let request = self.request();
        let (Answer::Time(reply) | Answer::Nak(reply)) = self.answer(&request, false) else {
            panic!()
        };
        reply
    }

    /// The whole exchange takes 2,050 µs.
    fn judge(&mut self, reply: &[u8]) -> Result<Proof, ReplyError> {
        self.session.reply(
            reply,
            Instant::at(Span::ZERO),
            Instant::at(Span::micros(2_050)),
            date(0),
        )
    }

    fn ask(&mut self) -> Result<Proof, ReplyError> {
        let reply = self.reply();
        self.judge(&reply)
    }

    fn rotate(&mut self, days: i64) {
        self.cookie_keys = self.cookie_keys.rotated(date(NOW + days * DAY), &mut self.rng).unwrap();
    }
}

#[test]
fn the_bound_covers_any_split_of_the_round_trip_and_little_more_in_either_era() {
    for now in [NOW, 2_085_978_496, 1 << 31] {
        let mut pair = Pair::new(1);
        // The request comes just before the second, and the reply leaves just after.
        pair.time = date(now) - Span::micros(20);
        let proof = pair.ask().unwrap();
        for way_back in [0, 2_000] {
            let truth = pair.time + Span::micros(50 + way_back);
            let slack = proof.bound - Span::micros(100) - (truth - proof.time).abs();
            assert!(slack > Span::ZERO && slack < Span::micros(20), "{slack:?}");
        }
    }
}

#[test]
fn a_reply_with_any_bit_changed_is_refused_and_spoils_nothing() {
    let mut pair = Pair::new(1);
    let reply = pair.reply();
    for bit in 0..reply.len() * 8 {
        let mut changed = reply.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(
            matches!(pair.judge(&changed), Err(ReplyError::Forged | ReplyError::Unasked)),
            "{bit}"
        );
    }
    assert_eq!(pair.judge(&reply[..84]), Err(ReplyError::Forged));
    assert!(pair.judge(&reply).is_ok());
}

#[test]
fn a_request_with_any_bit_changed_gets_no_time() {
    let mut pair = Pair::new(1);
    let request = pair.request();
    for bit in 0..request.len() * 8 {
        let mut changed = request.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!matches!(pair.answer(&changed, true), Answer::Time(_)), "{bit}");
    }
}

#[test]
fn a_reply_counts_once_and_only_for_its_own_request() {
    let mut pair = Pair::new(1);
    let first = pair.reply();
    assert!(pair.judge(&first).is_ok());
    assert_eq!(pair.judge(&first), Err(ReplyError::Unasked));
    pair.request();
    assert_eq!(pair.judge(&first), Err(ReplyError::Unasked));
}

#[test]
fn seven_lost_replies_are_made_good_by_one_and_eight_are_not() {
    let mut pair = Pair::new(1);
    let mut cookies = std::collections::HashSet::new();
    for _ in 0..3 {
        (0..7).for_each(|_| assert!(cookies.insert(pair.request()[88..188].to_vec())));
        pair.ask().unwrap();
    }
    (0..8).for_each(|_| drop(pair.request()));
    assert!(pair.session.is_spent());
}

#[test]
fn a_cookie_lasts_a_week_and_only_at_servers_that_share_the_keys() {
    let mut pair = Pair::new(1);
    let copy = CookieKeys::from_toml(&pair.cookie_keys.to_toml()).unwrap();
    pair.rotate(7);
    pair.cookie_keys = CookieKeys::from_toml(&pair.cookie_keys.to_toml()).unwrap();
    // These renew all eight, under the seventh day's key.
    (0..8).for_each(|_| assert!(pair.ask().is_ok()));
    // The other server has rotated by itself, and is a moment behind.
    pair.cookie_keys = copy;
    pair.rotate(6);
    assert!(pair.ask().is_ok());
    pair.rotate(15);
    assert_eq!(pair.ask(), Err(ReplyError::Nak));

    let mut pair = Pair { cookie_keys: Pair::new(2).cookie_keys, ..Pair::new(1) };
    assert_eq!(pair.ask(), Err(ReplyError::Nak));
}

#[test]
fn keys_rotate_again_after_a_date_that_was_years_late() {
    let mut pair = Pair::new(1);
    pair.rotate(10_000);
    pair.rotate(0);
    pair.rotate(1);
    assert!(pair.cookie_keys.rotated(date(NOW), &mut pair.rng).is_none());
}

#[test]
fn the_header_has_the_servers_state_and_plain_ntp_is_served_only_if_asked_for() {
    let (mut pair, mut request) = (Pair::new(1), [0; 48]);
    request[0] = 0x23;
    assert_eq!(pair.answer(&request, false), Answer::Nothing);
    pair.standing.as_mut().unwrap().leap = Some(Leap::tonight(date(NOW), true));
    let Answer::Time(reply) = pair.answer(&request, true) else { panic!() };
    // 100 µs are 6.55 units.
    assert_eq!((reply[0], reply[1], &reply[8..16]), (0x64, 2, &b"\0\0\0\x07PTP\0"[..]));
    pair.standing = None;
    assert_eq!(pair.ask(), Err(ReplyError::Unsynchronised));
}

fn record(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes()[..], &(body.len() as u16).to_be_bytes(), body].concat()
}

#[test]
fn an_unknown_record_is_refused_only_if_it_is_critical() {
    let mut pair = Pair::new(1);
    let mut respond = |request: Vec<u8>| {
        exchange::respond(&request, &keys(), &pair.cookie_keys, &REFERRAL, &mut pair.rng)
    };
    let before = |kind, message: &[u8]| [&record(kind, b"new")[..], message].concat();
    let (request, end) = (exchange::request(), record(0x8000, &[]));
    let ending = |records: &[Vec<u8>]| [records.concat(), end.clone()].concat();
    let response = respond(before(0x0123, &request)).unwrap();
    assert_eq!(respond(before(0x8123, &request)), Err(ending(&[record(0x8002, &[0, 0])])));
    assert_eq!(respond(request[..12].into()), Err(ending(&[record(0x8002, &[0, 1])])));
    let protocol = record(0x8001, &[0, 0]);
    let refusal = respond(ending(&[protocol.clone(), record(4, &[0, 30])])).unwrap_err();
    assert_eq!(refusal, ending(&[protocol, record(0x8004, &[])]));

    let read = |response: Vec<u8>| Session::new(keys(), &response).err();
    assert_eq!(read(before(0x0123, &response)), None);
    assert_eq!(read(before(0x8123, &response)), Some(ExchangeError::UnknownRecord(0x123)));
    assert_eq!(read(refusal), Some(ExchangeError::NothingInCommon));
    assert_eq!(read([record(6, b"a\x1b[2J"), response].concat()), Some(ExchangeError::Malformed));
}

#[test]
fn a_request_whose_records_break_their_rules_is_a_bad_request() {
    let mut pair = Pair::new(1);
    let mut respond = |records: &[&[u8]]| {
        exchange::respond(&records.concat(), &keys(), &pair.cookie_keys, &REFERRAL, &mut pair.rng)
    };
    let (protocol, algorithm) = (&record(0x8001, &[0, 0])[..], &record(4, &[0, 15])[..]);
    let (host, end) = (&record(6, b"gm")[..], &record(0x8000, &[])[..]);
    assert!(respond(&[protocol, algorithm, host, &record(7, &[0, 123]), end]).is_ok());
    let bad_request = Err([&record(0x8002, &[0, 1]), end].concat());
    for records in [
        &[protocol, algorithm, &record(0x8000, &[0])][..],
        &[protocol, algorithm, &record(0, &[])],
        &[&record(1, &[0, 0]), algorithm, end],
        &[&record(0x8001, &[]), algorithm, end],
        &[protocol, &record(4, &[]), end],
        &[protocol, algorithm, host, host, end],
        &[protocol, algorithm, &record(7, &[123]), end],
        &[protocol, algorithm, &record(5, &[0; 4]), end],
    ] {
        assert_eq!(respond(records), bad_request, "{records:?}");
    }
}

#[test]
fn a_plain_reply_echoes_the_unique_identifier_and_no_other_field() {
    let field = |kind: u16| [&kind.to_be_bytes()[..], &[0, 36], &[7; 32]].concat();
    let request = [&[0x23][..], &[0; 47], &field(0x0104), &field(0x2005)].concat();
    let Answer::Time(reply) = Pair::new(1).answer(&request, true) else { panic!() };
    assert_eq!(reply[48..], field(0x0104));
}

#[test]
fn a_kiss_is_told_by_its_code_and_only_for_the_outstanding_request() {
    let mut pair = Pair::new(1);
    for (code, kiss) in [
        (b"DENY", Some(Kiss::Deny)),
        (b"RSTR", Some(Kiss::Restricted)),
        (b"RATE", Some(Kiss::Rate)),
        (b"XRAT", None),
    ] {
        pair.standing = pair.standing.map(|own| Standing { stratum: 0, reference: *code, ..own });
        let (old, reply) = (pair.reply(), pair.reply());
        assert_eq!([pair.session.kiss(&old), pair.session.kiss(&reply)], [None, kiss]);
        assert_eq!(pair.judge(&reply) == Err(ReplyError::TurnedAway), kiss.is_some());
    }
}

#[test]
fn failed_exchanges_back_off_to_an_hour() {
    let mut backoff = Backoff::default();
    let waits = Vec::from_iter((0..500).map(|_| backoff.exchanged()));
    assert_eq!([waits[0], waits[1], waits[499]], [10, 15, 3600].map(Span::secs));
}

fn issuer(seed: u64) -> Issuer {
    let nodes = [("gm".parse().unwrap(), Role::Grandmaster)];
    let site = Site::generate(&nodes, 0..1, &mut ChaCha20Rng::seed_from_u64(seed)).unwrap();
    Issuer::new(&site.authority, site.roster.site()).unwrap()
}

fn pass<A, B>(from: &mut ConnectionCommon<A>, to: &mut ConnectionCommon<B>) -> Result<(), String> {
    let mut bytes = Vec::new();
    while from.write_tls(&mut bytes).unwrap() > 0 {}
    if !bytes.is_empty() {
        to.read_tls(&mut &bytes[..]).unwrap();
    }
    to.process_new_packets().map(drop).map_err(|error| format!("{error:?}"))
}

/// The server's certificate is site 1's, and valid for a day from [`NOW`]. Returns the client's view.
fn handshake(
    site: u64,
    name: &'static str,
    date: Option<Instant<Wall>>,
    alpn: &[&str],
) -> Result<(Trust, ClientConnection), String> {
    let validity = NOW as u64..(NOW + DAY) as u64;
    let own = issuer(1).certify(&"gm".parse().unwrap(), &["10.0.0.1".into()], validity).unwrap();
    let mut server =
        ServerConnection::new(tls::server(&own.certificate, &own.key).unwrap()).unwrap();
    let trust = Trust::new(tls::certificates(&issuer(site).certificate()).unwrap()).unwrap();
    let mut config = (*trust.client(date).unwrap()).clone();
    config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().into()).collect();
    let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
    while client.is_handshaking() || server.is_handshaking() {
        pass(&mut client, &mut server)?;
        pass(&mut server, &mut client)?;
    }
    tls::session_keys(&server).map_err(|error| format!("{error:?}"))?;
    Ok((trust, client))
}

#[test]
fn a_wrong_site_name_date_or_alpn_gives_no_keys() {
    let (today, nts) = (Some(date(NOW + 1)), &["ntske/1"][..]);
    for name in ["gm", "localhost", "10.0.0.1"] {
        handshake(1, name, today, nts).unwrap();
    }
    for (result, cause) in [
        (handshake(2, "gm", today, nts), "UnknownIssuer"),
        (handshake(2, "gm", None, nts), "UnknownIssuer"),
        (handshake(1, "pmu1", today, nts), "NotValidForName"),
        (handshake(1, "pmu1", None, nts), "NotValidForName"),
        (handshake(1, "gm", Some(date(0)), nts), "NotValidYet"),
        (handshake(1, "gm", Some(date(NOW + 2 * DAY)), nts), "Expired"),
        (handshake(1, "gm", today, &["h2"]), "NoApplicationProtocol"),
        (handshake(1, "gm", today, &[]), "Alpn"),
    ] {
        let error = result.unwrap_err();
        assert!(error.contains(cause), "{error} is not {cause}");
    }
}

#[test]
fn a_client_with_no_date_holds_the_certificate_against_the_servers_own() {
    let (trust, client) = handshake(1, "gm", None, &["ntske/1"]).unwrap();
    let holds = |secs| {
        trust
            .check(client.peer_certificates().unwrap(), &"gm".try_into().unwrap(), date(secs))
            .is_ok()
    };
    assert_eq!([NOW - 1, NOW + 1, NOW + DAY + 1].map(holds), [false, true, false]);
}

proptest! {
    #[test]
    fn no_mangled_request_gets_a_longer_reply(lost in 0..8, cut in 0..1000usize, edits in prop::collection::vec((0..1000usize, any::<u8>()), 0..3)) {
        let mut pair = Pair::new(1);
        (0..lost).for_each(|_| drop(pair.request()));
        let mut request = pair.request();
        edits.into_iter().for_each(|(at, byte)| request.get_mut(at).into_iter().for_each(|own| *own = byte));
        request.truncate(cut);
        // The assertion is in there.
        pair.answer(&request, true);
    }
}

#[test]
fn an_interleaved_request_is_told_once_when_the_last_reply_left_and_how_wrong_that_could_be() {
    let (mut pair, mut departures) = (Pair::new(1), Departures::default());
    // Returns the reply's root dispersion, origin, receive and transmit timestamps.
    let mut ask = |secs: i64, error: i64, times: [u64; 3]| {
        let request = [&[0x23][..], &[0; 23], times.map(u64::to_be_bytes).as_flattened()].concat();
        let standing = pair.standing.map(|own| Standing {
            error: Span::secs(error),
            stratum: 2 + u8::from(secs > 3),
            ..own
        });
        let server = Server {
            cookie_keys: &pair.cookie_keys,
            standing: standing.as_ref(),
            serves_plain: true,
        };
        let now = date(NOW + secs);
        let answer = server.answer_interleaved(
            &request,
            now,
            &|| now + Span::millis(250),
            &mut pair.rng,
            &mut departures,
        );
        let Answer::Time(reply) = answer else { panic!() };
        assert_eq!(departures.is_wanted(), times[0] != 0 && times[1] != times[2]);
        departures.left(now + Span::millis(500));
        let time = |at: usize| u64::from_be_bytes(reply[at..at + 8].try_into().unwrap());
        (reply[9], time(24), time(32), time(40))
    };
    let (_, _, first, _) = ask(0, 1, [0, 0, 11]);
    let (_, origin, second, transmit) = ask(1, 5, [first, 21, 22]);
    assert_eq!((origin, transmit), (22, second + (1 << 30)));
    let (error, origin, third, transmit) = ask(2, 1, [second, 31, 32]);
    assert_eq!((error, origin, third, transmit), (5, 31, second + (1 << 32), second + (1 << 31)));
    // A copy gets the basic mode, and a receive timestamp of its own.
    let (error, origin, copy, _) = ask(2, 1, [second, 31, 32]);
    assert_eq!((error, origin, copy), (1, 32, third + 1));
    assert_eq!(ask(3, 1, [third, 41, 41]).3, third + (1 << 32) + (1 << 30));
    // So does a client whose last reply was from another source.
    assert_eq!(ask(4, 1, [copy, 51, 52]).1, 52);
}
