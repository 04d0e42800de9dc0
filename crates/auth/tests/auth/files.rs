//! Keys and rosters: what is refused at enrolment, on loading, and on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use vouchtime_auth::files::FileError;
use vouchtime_auth::*;

use crate::fixture::*;

const ROSTER: &str = include_str!("vectors/roster.toml");

#[test]
fn a_roster_is_signed_for_its_content_not_its_spelling() {
    let pinned = Fixture::new(0).authority.public();
    let respelled = ROSTER
        .replace('\n', "\r\n")
        .replace("020202.0202.020202", "02:02:02:02:02:02:02:02")
        .replace("\"grandmaster\"", "'Grandmaster'");
    assert_eq!(Roster::from_toml(respelled.trim_end(), pinned).unwrap().to_toml(), ROSTER);
}

#[test]
fn an_edited_roster_or_another_authority_is_refused() {
    let pinned = Fixture::new(0).authority.public();
    let edits = [
        ("version = 7", "version = 8"),
        ("\"slave\"", "\"grandmaster\""),
        ("\"tc1\"", "\"tc9\""),
        ("2033-", "2034-"),
        ("1970-", "1971-"),
        ("generation = 1", "generation = 2"),
        ("020202.0202", "020202.0203"),
        ("site = \"7", "site = \"8"),
    ];
    for (from, to) in edits {
        let result = Roster::from_toml(&ROSTER.replace(from, to), pinned);
        assert!(matches!(result, Err(FileError::Roster(RosterError::Signature))), "{from}");
    }
    let other = AuthorityKey::generate(&mut rng(9)).public();
    assert!(matches!(
        Roster::from_toml(ROSTER, other),
        Err(FileError::Roster(RosterError::OtherAuthority(_)))
    ));
    let future =
        Roster::from_toml(&ROSTER.replace("format = 1", "format = 2"), pinned).unwrap_err();
    assert_eq!(future.to_string(), "line 2: format 2 is unknown: expected 1");
}

#[test]
fn enrolment_refuses_borrowed_weak_and_repeated_keys() {
    let site = Fixture::new(1);
    let members = site.verifier.roster().members();
    let fresh = NodeKeys::generate(&mut rng(9)).public();
    let enrol = |text: &str, keys: PublicKeys| {
        let signer = Signer { clock: vouchtime_wire::ClockIdentity([9; 8]), generation: 1 };
        let new = Member::new(name(text), signer, vec![Role::Slave], 0..1, keys);
        let all = vec![Member::clone(&members[0]), new];
        Roster::issue(&site.authority, SiteId([0; 16]), 1, all).map(drop)
    };
    assert_eq!(enrol("new", fresh.clone()), Ok(()));
    assert_eq!(enrol("gm", fresh.clone()), Err(RosterError::Repeated(name("gm"))));
    assert_eq!(enrol("new", members[0].keys().clone()), Err(RosterError::Repeated(name("new"))));
    let borrowed = PublicKeys { bls: members[1].keys().bls, ..fresh.clone() };
    assert_eq!(enrol("new", borrowed), Err(RosterError::NoProof(name("new"))));
    assert_eq!(
        enrol("new", PublicKeys { ed25519: [0; 32], ..fresh }),
        Err(RosterError::WeakKey(name("new")))
    );
}

#[test]
fn keys_are_stored_privately_and_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let (node, authority) = (dir.path().join("node.key"), dir.path().join("authority.key"));
    let keys = NodeKeys::generate(&mut rng(1));
    keys.store(&node).unwrap();
    assert!(NodeKeys::generate(&mut rng(2)).store(&node).is_err());
    assert_eq!(NodeKeys::load(&node).unwrap().public(), keys.public());
    let key = AuthorityKey::generate(&mut rng(3));
    key.store(&authority).unwrap();
    assert_eq!(AuthorityKey::load(&authority).unwrap().public(), key.public());
    for path in [node, authority] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn an_error_about_a_key_file_does_not_quote_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("node.key");
    for text in ["format = 1\nfeedface = 1", "format = \"feedface\"", "bls-secret = feedface"] {
        fs::write(&path, text).unwrap();
        let error = NodeKeys::load(&path).unwrap_err();
        assert!(error.to_string().contains("expected a node's key file"));
        assert!(!format!("{error} {error:?}").contains("feedface"));
    }
}

#[test]
fn a_name_cannot_hold_markup_paths_or_control_characters() {
    for text in ["", "..", "-i", "a/b", "<b>", "a\"b", "a\u{1b}[2J", "a b", &"a".repeat(64)] {
        assert!(text.parse::<Name>().is_err(), "{text:?}");
    }
}
