//! The flight check, signed peer delay, and the bound against outsiders.

use vouchtime_auth::Reason;
use vouchtime_sim::attack::Direction::{Down, Up};
use vouchtime_wire::record::{Chain, Challenge, Hop, Seal};
use vouchtime_wire::{Body, Message, PortIdentity, Span, Timestamp};

use crate::harness::*;

#[test]
fn a_held_sync_is_refused_from_the_first_and_the_link_is_named() {
    let run = run(&(chain(1, 10, "") + &attack("hold-sync", 6..8, "")));
    assert_eq!(run.alarms(), ["pmu1: sync-late, link between tc1 and pmu1"]);
    assert_eq!((run.outcome.rejected, run.samples(secs(6..8)).len()), (16, 0));
}

#[test]
fn plain_ptp_is_wrong_by_all_of_a_hold() {
    let text = chain(1, 20, "").replace("\"ideal\"", "\"off\"") + &attack("hold-sync", 6..20, "");
    assert!(run(&text).samples(secs(6..7)).iter().any(|sample| sample.offset > Span::millis(19)));
}

#[test]
fn a_hold_below_the_limit_gains_no_more_than_the_links_uncertainty() {
    let run = run(&(chain(0, 40, "") + &attack("hold-sync", 10..40, "amount = \"9ms\"")));
    let samples = run.samples(secs(10..40));
    assert!(samples.len() >= 239 && run.outcome.rejected == 0, "all but one that a probe overtook");
    assert!(samples.iter().all(|sample| sample.link_delay > Span::micros(8_998)));
    let stated = samples
        .iter()
        .map(|sample| sample.voucher.as_ref().unwrap().bounds.outsider)
        .max()
        .unwrap();
    assert!(stated < Span::micros(3), "{stated}");
    assert!(run.worst_error(secs(10..40)) < stated / 2);
}

#[test]
fn a_link_that_is_too_slow_carries_no_time_even_if_its_syncs_are_quick() {
    let run = run(&(chain(0, 12, "") + &attack("reverse-delay", 6..10, "")));
    assert_eq!(run.samples(secs(7..10)).len(), 0);
    assert!(run.alarms().contains(&"pmu1: link-delay, link between gm and pmu1".into()));
    assert_eq!(run.samples(secs(11..12)).len(), 8);
}

#[test]
fn asymmetry_from_the_start_is_believed_and_the_bound_covers_it() {
    let run = run(&(chain(2, 20, "")
        + "[[link]]\nends = [\"tc1\", \"tc2\"]\nmodel = { asymmetry = \"4ms\" }"));
    assert!((run.outcome.true_error_max - Span::millis(2)).abs() < Span::micros(1));
    assert!(run.outcome.closest_to_bound > 0.9);
}

#[test]
fn coarse_timestamps_widen_the_bound() {
    let run = run(&chain(
        3,
        60,
        "[clocks]\nresolution = \"4us\"\njitter = \"3us\"\n[links]\ndelay = \"5ns\"",
    ));
    assert_eq!((run.outcome.rejected, run.outcome.used), (0, 1.0));
}

/// Before its rate is known, a clock 190 ppm off misstates a 20 ms residence by 3.8 µs.
#[test]
fn a_long_residence_widens_the_bound_by_the_doubt_about_the_rate() {
    let slow = "[[node]]\nname = \"tc1\"\nclock = { drift = \"190ppm\", drift-spread = \"0ppm\", latency = \"10ms\" }";
    let text = chain(
        1,
        90,
        &format!(
            "max-path-delay = \"500ms\"\n[clocks]\ndrift = \"95ppm\"\ndrift-spread = \"0ppm\"\n{slow}"
        ),
    );
    // Syncs start late, so that the links are already known well.
    let run = run_tapped(&text, 0, Down, |now, message, _| {
        if matches!(message.body, Body::Sync(_)) && now < Span::secs(10) {
            Vec::new()
        } else {
            pass(message)
        }
    });
    assert!(run.outcome.sample_error_max > Span::micros(2));
    // Once syntonised, it is right.
    assert!(run.worst_error(secs(80..90)) < Span::nanos(100));
}

#[test]
fn a_response_sent_ahead_of_the_request_is_not_used() {
    // The neighbour is 1 ms away, and the guess comes from next door.
    let text = chain(0, 20, "[links]\ndelay = \"1ms\"");
    let run = run_tapped(&text, 0, Down, |_, message, knowledge| {
        let Body::PdelayResp(_) = message.body else { return vec![(Span::micros(300), message)] };
        let mut guess = message.clone();
        guess.set_record(knowledge.verifier.scope().site.tag(), &Challenge { nonce: [0; 16] });
        vec![(Span::ZERO, guess), (Span::micros(300), message)]
    });
    let delay = run.samples(secs(19..20))[0].link_delay;
    assert!((delay - Span::micros(1_150)).abs() < Span::nanos(50), "{delay}");
}

#[test]
fn an_answer_to_another_challenge_is_refused() {
    let run = run_tapped(&chain(0, 6, ""), 0, Up, |_, mut message, knowledge| {
        if let Body::PdelayReq(..) = message.body {
            message
                .set_record(knowledge.verifier.scope().site.tag(), &Challenge { nonce: [0; 16] });
        }
        pass(message)
    });
    assert_eq!(run.outcome.accepted, 0);
    assert!(run.count("pmu1", Reason::Replayed) > 0);
}

#[test]
fn a_seal_from_another_port_or_another_run_of_the_clock_is_no_neighbours() {
    let edits: [fn(&mut Seal); 2] = [|seal| seal.epoch += 1, |seal| seal.egress.number += 1];
    for edit in edits {
        let run = run_tapped(&chain(1, 6, ""), 1, Down, move |_, mut message, knowledge| {
            if let Ok(mut seal) = knowledge.verifier.read::<Seal>(&message) {
                edit(&mut seal);
                knowledge.insiders[0].seal(&mut message, seal);
            }
            pass(message)
        });
        assert_eq!(run.alarms(), ["pmu1: not-neighbour, link between tc1 and pmu1"]);
        assert_eq!(run.outcome.accepted, 0);
    }
}

#[test]
fn a_port_takes_time_only_from_its_pinned_neighbours() {
    let pinned = |name| {
        run(&chain(
            1,
            6,
            &format!("[[node]]\nname = \"pmu1\"\nsettings = {{ neighbours = [\"{name}\"] }}"),
        ))
    };
    assert_eq!(pinned("tc1").outcome.rejected, 0);
    assert_eq!(pinned("gm").alarms(), ["pmu1: neighbour-not-allowed, link between tc1 and pmu1"]);
    assert_eq!(pinned("gm").outcome.accepted, 0);
}

#[test]
fn a_clock_does_not_sign_after_a_forged_record_of_its_own() {
    let run = run_tapped(&chain(2, 6, ""), 1, Down, |_, mut message, knowledge| {
        if let (Ok(mut chain), Ok(seal)) =
            (knowledge.verifier.read::<Chain>(&message), knowledge.verifier.read::<Seal>(&message))
        {
            let egress = PortIdentity {
                clock: knowledge.verifier.roster().members()[2].signer.clock,
                number: 2,
            };
            chain.hops.insert(
                0,
                Hop {
                    egress,
                    residence: Span::ZERO.into(),
                    link_delay: Span::ZERO.into(),
                    ..chain.hops[0]
                },
            );
            message.set_record(knowledge.verifier.scope().site.tag(), &chain);
            knowledge.insiders[0].seal(&mut message, seal);
        }
        pass(message)
    });
    assert_eq!(
        run.alarms(),
        ["tc2: repeated-signer, tc1 or upstream", "pmu1: no-follow-up, link between tc2 and pmu1"]
    );
}

/// The harness fails any run in which an honest node is blamed alone.
#[test]
fn a_clock_that_stalls_does_not_sign_a_residence_that_would_convict_it() {
    let text = chain(
        1,
        120,
        "max-path-delay = \"1s\"\nmax-error = \"10s\"\n[[link]]\nends = [\"tc1\", \"pmu1\"]\nmodel = { load = 0.96, speed-mbps = 1 }",
    );
    let run = run(&text.replace("= -3", "= 0"));
    assert!(run.count("pmu1", Reason::NoFollowUp) > 0 && run.outcome.verified > 0);
}

#[test]
fn what_hardware_may_change_changes_nothing() {
    let scribble = |_, mut message: Message, _: &_| {
        (message.header.minor_version, message.header.type_specific) = (1, [0xff; 4]);
        let garbage =
            Timestamp::floor(vouchtime_wire::Instant::<vouchtime_wire::Local>::at(Span::secs(77)));
        match &mut message.body {
            Body::Sync(time) | Body::PdelayReq(time, _) => *time = garbage,
            Body::PdelayResp(response) => response.timestamp = garbage,
            _ => {}
        }
        pass(message)
    };
    let text = chain(1, 10, "");
    assert!(run_tapped(&text, 0, Down, scribble).events == run(&text).events);
}
