//! A grandmaster whose source is a pulse. Every run also holds its stated error against the truth.

use vouchtime_clock::{Event, Notice};
use vouchtime_wire::Span;

use crate::harness::*;

/// Two minutes, of which the last half counts. `clock` and `settings` are the grandmaster's.
fn scenario(clock: &str, settings: &str, more: &str) -> String {
    let node = format!(
        "[[node]]\nname = \"gm\"\nsource = \"pps\"\n[node.clock]\ndrift = \"21ppm\"\n{clock}\n[node.settings]\n{settings}\n"
    );
    chain(0, 120, &(node + more)).replace("settle = \"5s\"", "settle = \"60s\"")
}

fn assert_on_time(text: &str) -> Run {
    let run = run(text);
    assert!(
        run.outcome.utc_error_max < Span::nanos(50),
        "{} in\n{text}",
        run.outcome.utc_error_max
    );
    assert_eq!(run.outcome.classes.last(), Some(&6));
    run
}

fn is_unnamed(run: &Run) -> bool {
    run.when("gm", |event| *event == Event::Notice(Notice::PulseUnnamed)).is_some()
}

#[test]
fn the_host_only_names_the_second_and_the_cable_is_taken_out() {
    for offset in ["-350ms", "0s", "350ms"] {
        let clock = format!("offset = \"{offset}\"\npulse-delay = \"2us\"");
        let run = assert_on_time(&scenario(&clock, "cable-delay = \"2us\"", ""));
        assert_eq!((run.outcome.classes.len(), is_unnamed(&run)), (1, false));
    }
}

#[test]
fn the_pulse_is_told_from_its_end_whichever_is_nearer_to_the_hosts_second() {
    for (offset, width, stated) in [
        ("-90ms", "100ms", "100ms"),
        ("0s", "10us", "100ms"),
        ("150ms", "800ms", "800ms"),
        ("-100ms", "500ms", "500ms"),
    ] {
        let clock = format!("offset = \"{offset}\"\npulse-width = \"{width}\"");
        assert_on_time(&scenario(&clock, &format!("pulse-width = \"{stated}\""), ""));
    }
}

#[test]
fn missing_and_stray_pulses_move_nothing() {
    for clock in
        ["pulse-strays = 1.0", "pulse-loss = 0.3\npulse-width = \"100ms\"\npulse-strays = 0.5"]
    {
        let run = run(&scenario(clock, "", ""));
        assert!(run.outcome.utc_error_max < Span::nanos(50) && run.outcome.steps == 1);
    }
}

#[test]
fn without_pulses_the_class_falls_and_the_time_runs_on() {
    let faults = fault("30s", "gm", "\"lose-source\"") + &fault("60s", "gm", "\"regain-source\"");
    let run = assert_on_time(&scenario("", "accuracy-limit = \"10us\"", &faults));
    assert_eq!((&run.outcome.classes[..], run.outcome.steps), (&[6, 7, 52, 187, 6][..], 1));
}

#[test]
fn a_host_that_cannot_name_the_pulses_gets_no_class_until_it_is_set() {
    let set = fault("40s", "gm", "\"step\"\nby = \"-480ms\"");
    let run = assert_on_time(&scenario("offset = \"480ms\"", "", &set));
    assert!(is_unnamed(&run) && run.outcome.classes[0] == 248);
}

#[test]
fn a_host_that_nobody_keeps_is_served_but_not_vouched_for_until_it_is_set() {
    let set = fault("40s", "gm", "\"step\"\nby = \"3600s\"");
    let run = assert_on_time(&scenario("offset = \"-3600s\"\nkept = false", "", &set));
    assert_eq!((&run.outcome.classes[..], is_unnamed(&run)), (&[248, 6][..], true));
}

#[test]
fn a_break_that_no_seam_covers_ends_the_class_until_pulses_come_again() {
    let faults = fault("30s", "gm", "\"lose-source\"")
        + &fault("31s", "gm", "\"reset\"\nby = \"0s\"")
        + &fault("40s", "gm", "\"regain-source\"");
    let run = assert_on_time(&scenario("", "accuracy-limit = \"1ms\"", &faults));
    assert!(run.samples(secs(33..40)).iter().all(|sample| sample.class > 7));
    assert!(!run.samples(secs(33..40)).is_empty());
}

#[test]
fn a_host_that_only_drifts_away_is_named_and_the_count_goes_on() {
    let text =
        scenario("offset = \"390ms\"", "", "").replace("21ppm", "150ppm").replace("120s", "1000s");
    assert!(is_unnamed(&assert_on_time(&text.replace("= -3", "= 0"))));
}

#[test]
fn the_count_passes_a_leap_second_whether_or_not_the_host_makes_it() {
    for leaps in [true, false] {
        let text = scenario(&format!("leaps = {leaps}"), "", "");
        let run = assert_on_time(&format!("leap-second = {{ at = \"30s\" }}\n{text}"));
        assert_eq!((run.outcome.steps, is_unnamed(&run)), (1, !leaps));
    }
}
