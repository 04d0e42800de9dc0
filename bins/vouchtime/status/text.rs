//! A report in words, as lines that are safe on a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use vouchtime_auth::Role;
use vouchtime_auth::files::printable;
use vouchtime_clock::Assumption;
use vouchtime_daemon::Report;
use vouchtime_daemon::config::Mode;
use vouchtime_service::alarm::Alarm;
use vouchtime_wire::Span;

use crate::date::date;
use crate::table;

pub(super) fn length(nanos: i64) -> String {
    Span::nanos(nanos).to_string()
}

pub(super) fn age(millis: u64) -> String {
    humantime::format_duration(Duration::from_secs(millis / 1000)).to_string()
}

/// Its paragraphs, and then those of a boundary clock's second half.
pub(super) fn parts(report: &Report) -> Vec<Vec<String>> {
    let mut all = vec![vec![headline(report)], trouble(report), facts(report), path(report)];
    if let Some(second) = &report.downstream {
        all.extend([
            vec![format!("downstream, {}", headline(second))],
            trouble(second),
            facts(second),
        ]);
    }
    all
}

pub(super) fn headline(report: &Report) -> String {
    let Report { name, program: role, state, .. } = report;
    let alarms = report.alarms.len() + report.downstream.as_ref().map_or(0, |own| own.alarms.len());
    let to = report
        .grandmaster
        .as_ref()
        .filter(|_| state == "locked")
        .map_or(String::new(), |name| format!(" to {name}"));
    format!("{role} {name}: {}{to}, {}", printable(state), verdict(report.ok, alarms))
}

pub(super) fn verdict(is_ok: bool, alarms: usize) -> String {
    match alarms {
        _ if is_ok => "all is well".into(),
        0 => "not ready".into(),
        1 => "1 alarm".into(),
        count => format!("{count} alarms"),
    }
}

pub(super) fn describe<K>(label: &str, alarm: &Alarm<K>) -> [String; 3] {
    let since = match (alarm.age_ms, alarm.count) {
        (0, _) => String::new(),
        (millis, 1) => format!(", for {}", age(millis)),
        (millis, count) => format!(", {count} times in {}", age(millis)),
    };
    [
        format!("{label:9}{alarm}{since}"),
        format!("{:9}{}", "", printable(&alarm.message)),
        format!("{:9}{}", "  remedy", printable(&alarm.remedy)),
    ]
}

/// The obstacle first, then every other alarm.
pub(super) fn trouble(report: &Report) -> Vec<String> {
    let others = report.alarms.iter().filter(|alarm| {
        report.obstacle.as_ref().is_none_or(|own| own.to_string() != alarm.to_string())
    });
    let obstacle = report.obstacle.iter().map(|alarm| describe("OBSTACLE", alarm));
    obstacle.chain(others.map(|alarm| describe("ALARM", alarm))).flatten().collect()
}

pub(super) fn facts(report: &Report) -> Vec<String> {
    let offset = report.offset_ns.map(|offset| {
        let trust = match (report.verified, report.mode) {
            (true, _) => "verified",
            (_, Mode::Off) => "plain PTP",
            _ => "NOT VERIFIED",
        };
        format!("{} at the last sample, {trust}", length(offset))
    });
    let guarantee = report.guarantee.guarantee_ns.map(|own| {
        let utc = report.guarantee.utc_guarantee_ns.map(length);
        let utc = utc.map_or("nothing vouches for UTC".into(), |utc| format!("{utc} of UTC"));
        format!("within {} of the grandmaster, and {utc}", length(own))
    });
    let largest = report
        .largest_term
        .as_ref()
        .map(|cost| format!("{}, with {}", printable(&cost.what), length(cost.size_ns)));
    let assumes = report.guarantee.assumes.iter().enumerate().map(|(index, name)| {
        let meaning = name.parse().map_or(printable(name), |own: Assumption| own.meaning().into());
        (if index == 0 { "assumes" } else { "" }, Some(meaning))
    });
    let bounds = report.bound_ns.zip(report.insider_bound_ns).map(|(outsider, insider)| {
        format!("{} against outsiders, {} against insiders", length(outsider), length(insider))
    });
    let source = report.clock_class.map(|class| match (report.source_error_ns, class) {
        (Some(error), _) => format!("class {class}, within {} of its reference", length(error)),
        (None, 248) => "class 248, free-running".into(),
        (None, _) => format!("class {class}"),
    });
    let codes = report.smp_synch.zip(report.pmu_time_quality).map(|(smp_synch, quality)| {
        let synch = ["none", "local", "global"].get(usize::from(smp_synch)).unwrap_or(&"");
        let limits = [
            "under 100 ns",
            "under 1 µs",
            "under 10 µs",
            "under 100 µs",
            "under 1 ms",
            "under 10 ms",
        ];
        let limit = limits.get(usize::from(quality).wrapping_sub(1)).unwrap_or(&"worse or unknown");
        format!("SmpSynch {smp_synch} ({synch}), PMU time quality {quality} ({limit})")
    });
    let keys = report.roster_version.zip(report.key_generation).map(|(version, key)| {
        let until = report
            .key_expires
            .map_or(String::new(), |secs| format!(", enrolled until {}", &date(secs)[..10]));
        let survey = report.survey_version.map_or(String::new(), |own| format!("; survey {own}"));
        format!("version {version}; signs with key {key}{until}{survey}")
    });
    let work = match report.role {
        Role::Slave => format!("steering {}; {} samples", report.steer, report.samples),
        _ => format!("{} Follow_Ups sent", report.follow_ups_sent),
    };
    let refused: u64 = report.rejected.values().fold(0, |sum, count| sum.saturating_add(*count));
    let daemon =
        format!("mode {}, up {}; {work}, {refused} refusals", report.mode, age(report.uptime_ms));
    let unvouched = report
        .unvouched_ns
        .map(|share| format!("{} added by switches that do not sign", length(share)));
    let ntp = report.ntp.as_ref().map(|ntp| {
        let stratum =
            ntp.stratum.map_or("unsynchronised".into(), |stratum| format!("stratum {stratum}"));
        format!(
            "{stratum}; {} answered, {} key exchanges, {} refused",
            ntp.answered, ntp.key_exchanges, ntp.refused
        )
    });
    let checks = report.cross_checks.iter().map(|check| ("nts", Some(check.to_string())));
    let tally = |counts: &BTreeMap<String, u64>| {
        let parts = Vec::from_iter(counts.iter().map(|(cause, count)| format!("{count} {cause}")));
        (!parts.is_empty()).then(|| parts.join(", "))
    };
    let first = [("offset", offset), ("guarantee", guarantee), ("costliest", largest)];
    let rows = [
        ("bounds", bounds),
        ("quorum", report.voters.map(|count| format!("independent sources heard: {count}"))),
        ("unvouched", unvouched),
        ("source", source),
        ("codes", codes),
        ("ntp", ntp),
        ("roster", keys),
        ("daemon", Some(daemon)),
        ("refused", tally(&report.rejected)),
        ("ignored", tally(&report.ignored)),
    ];
    let ports = report.ports.iter().map(|port| {
        let timestamps =
            port.timestamps.as_ref().map_or(String::new(), |kind| format!(", {kind} timestamps"));
        let measured = Vec::from_iter(port.links.iter().map(|link| link.neighbour.as_str()));
        let to = match (&measured[..], &port.neighbour) {
            ([_, _, ..], _) => format!("; neighbours {}", measured.join(", ")),
            (_, Some(name)) => format!("; neighbour {name}"),
            (_, None) => String::new(),
        };
        let counts = port.sent.zip(port.received);
        let counts =
            counts.map_or(String::new(), |(sent, got)| format!("; {sent} sent, {got} received"));
        ("port", Some(format!("{}: {}{timestamps}{}", port.name, port.state, counts + &to)))
    });
    table::lines(
        first
            .into_iter()
            .chain(assumes)
            .chain(rows)
            .chain(checks)
            .chain(ports)
            .filter_map(|(label, value)| Some([label.into(), value?])),
    )
}

/// Each clock's part in the last sample.
pub(super) fn path(report: &Report) -> Vec<String> {
    let Some((grandmaster, last_link)) =
        report.grandmaster.as_ref().zip(report.link_delay_ns).filter(|_| report.verified)
    else {
        return Vec::new();
    };
    let total: f64 = report
        .path
        .iter()
        .map(|hop| hop.residence_ns as f64 + hop.link_delay_ns as f64)
        .sum::<f64>()
        + last_link as f64;
    let share = |nanos: f64| {
        if total > 0.0 { format!("{:.0} %", 100.0 * nanos / total) } else { String::new() }
    };
    let hops = report.path.iter().map(|hop| {
        let bound = hop.bound_ns.map_or("unsigned".into(), length);
        [
            hop.name.to_string(),
            length(hop.link_delay_ns),
            length(hop.residence_ns),
            share(hop.link_delay_ns as f64 + hop.residence_ns as f64),
            bound,
        ]
    });
    let first = [
        ["path", "link before", "residence", "of the way", "bound so far"],
        [grandmaster.as_str(), "", "", "", ""],
    ]
    .map(|row| row.map(String::from));
    let own = [
        report.name.to_string(),
        length(last_link),
        String::new(),
        share(last_link as f64),
        String::new(),
    ];
    table::lines(first.into_iter().chain(hops).chain([own]))
}
