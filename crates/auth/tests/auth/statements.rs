//! Each statement: its fixed vector, and exactly which bits it protects.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vouchtime_auth::*;
use vouchtime_wire::record::*;
use vouchtime_wire::*;

use crate::fixture::*;

fn messages(site: &Fixture) -> [(&'static str, Message); 6] {
    [
        ("announce", site.announce()),
        ("sync", site.sync(1).0),
        ("follow-up-0-hops", site.follow_up(&[], |_, _| {})),
        ("follow-up-2-hops", site.follow_up(&[1, 2], |_, _| {})),
        ("peer-delay", site.peer_delay()),
        ("probe-reply", site.probe_reply()),
    ]
}

/// The Ed25519 checks of whatever `bytes` hold.
fn verify(site: &Fixture, verifier: &Verifier, bytes: &[u8]) -> Result<(), Reason> {
    let message = Message::decode(bytes)?;
    let carried = || verifier.session(message.header.source.clock, verifier.read(&message)?);
    match message.body {
        Body::Announce(_) => verifier.announce(&message, &carried()?).map(drop),
        Body::Signaling(_) => verifier.probe_reply(&message, &carried()?).map(drop),
        Body::Sync(_) => {
            let session = site.verifier.session(site.port(0).clock, *site.session.record())?;
            verifier.sync(&message, &session).map(drop)
        }
        Body::FollowUp(_) => verifier.follow_up(&message).map(drop),
        _ => verifier.peer_delay(&message).map(drop),
    }
}

#[test]
fn every_statement_matches_its_fixed_vector() {
    let site = Fixture::new(2);
    let lines = messages(&site)
        .map(|(name, message)| format!("{name} {}\n", hex::encode(message.encode())));
    assert_eq!(lines.concat(), include_str!("vectors/messages.txt"));
    assert_eq!(site.verifier.roster().to_toml(), include_str!("vectors/roster.toml"));
}

#[test]
fn no_single_bit_of_a_signed_field_can_change() {
    let site = Fixture::new(2);
    for (name, message) in messages(&site) {
        let bytes = message.encode();
        assert_eq!(verify(&site, &site.verifier, &bytes), Ok(()));
        for (byte, bit) in (0..bytes.len()).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
            let unsigned = match (name, byte) {
                (_, 1) => bit >= 4,           // minorVersionPTP
                (_, 16..20) => true,          // messageTypeSpecific
                ("sync", 34..44) => true,     // what a PHY may overwrite
                ("announce", 61..63) => true, // stepsRemoved
                ("announce", 80..84) => true, // C37.238's network inaccuracy
                _ => false,
            };
            let mut flipped = bytes.clone();
            flipped[byte] ^= 1 << bit;
            let accepted = verify(&site, &site.verifier, &flipped).is_ok();
            assert_eq!(accepted, unsigned, "{name}, byte {byte}, bit {bit}");
        }
    }
}

#[test]
fn no_single_bit_of_a_chain_can_change_under_a_fresh_seal() {
    let site = Fixture::new(2);
    let honest = site.follow_up(&[1, 2], |_, _| {});
    let bytes = honest.encode();
    let chain = 44 + 4..44 + 4 + honest.tlvs[0].value.len();
    // The grandmaster's port, the origin time, and the chain. The rest is the seal's alone.
    for byte in (20..30).chain(34..44).chain(chain) {
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[byte] ^= 1 << bit;
            let mut message = Message::decode(&flipped).unwrap();
            match site.verifier.read::<Chain>(&message) {
                Ok(chain) => site.seal(2, &mut message, &chain),
                Err(_) => site.reseal(2, &mut message),
            }
            assert!(site.judge(&message, 1).is_err(), "byte {byte}, bit {bit}");
        }
    }
}

#[test]
fn nothing_verifies_in_another_domain_vlan_or_site() {
    let site = Fixture::new(2);
    let in_site = |id: &[u8; 16], domain, vlan| {
        let members = site.verifier.roster().members().iter().map(|m| Member::clone(m)).collect();
        let roster = Roster::issue(&site.authority, SiteId(*id), 7, members).unwrap();
        Verifier::new(Arc::new(roster), domain, vlan)
    };
    for (name, message) in messages(&site) {
        let judge = |verifier| verify(&site, &verifier, &message.encode());
        assert_eq!(judge(in_site(b"vouchtime vector", 3, 5)), Ok(()), "{name}");
        assert!(judge(in_site(b"vouchtime vector", 4, 5)).is_err(), "{name}");
        assert!(judge(in_site(b"vouchtime vector", 3, 6)).is_err(), "{name}");
        assert!(judge(in_site(b"vouchtime VECTOR", 3, 5)).is_err(), "{name}");
        assert_eq!(
            judge(in_site(b"another site's id"[..16].try_into().unwrap(), 3, 5)),
            Err(Reason::OtherSite)
        );
    }
}

#[test]
fn only_a_grandmaster_can_certify_a_session() {
    let site = Fixture::new(1);
    let judge = |node: usize, claimed: usize| {
        let record = *site.notaries[node].open_session(1, 7, &mut rng(2)).record();
        site.verifier.session(site.port(claimed).clock, record).map(drop)
    };
    assert_eq!(judge(0, 0), Ok(()));
    assert_eq!(judge(1, 1), Err(Reason::WrongRole));
    assert_eq!(judge(2, 2), Err(Reason::WrongRole));
    assert_eq!(judge(1, 0), Err(Reason::BadSession));
}

#[test]
fn a_responder_cannot_show_plain_peers_another_time_than_it_signs() {
    let site = Fixture::new(1);
    let mut message = site.peer_delay();
    let proof = site.verifier.read::<PeerDelayProof>(&message).unwrap();
    site.notaries[1]
        .sign_peer_delay(&mut message, PeerDelayProof { response_sent: Timestamp::ZERO, ..proof });
    assert_eq!(site.verifier.peer_delay(&message).map(drop), Err(Reason::Malformed));
}

#[test]
fn signed_messages_have_their_stated_lengths() {
    let site = Fixture::new(MAX_HOPS);
    assert_eq!(site.sync(1).0.encode().len(), SYNC_LEN);
    assert_eq!(site.probe_reply().encode().len(), PROBE_LEN);
    let longest = site.follow_up(&Vec::from_iter(1..=MAX_HOPS), |_, _| {}).encode().len();
    assert_eq!(longest, 954);
    assert!(longest <= MAX_MESSAGE_LEN);
}

#[test]
fn damage_to_several_bytes_never_panics_or_changes_what_is_accepted() {
    let site = Fixture::new(2);
    let honest = site.follow_up(&[1, 2], |_, _| {});
    let departure = site.judge(&honest, 1).unwrap().departure;
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1588),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    };
    proptest!(config, |(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8))| {
        let mut bytes = honest.encode();
        for (index, value) in damage {
            *index.get_mut(&mut bytes) = value;
        }
        if let Ok(mut message) = Message::decode(&bytes) {
            site.reseal(2, &mut message);
            if let Ok(checked) = site.judge(&message, 1) {
                prop_assert_eq!(checked.departure, departure);
            }
        }
    });
}
