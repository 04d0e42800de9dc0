//! Holds the whole of a run against the recorded truth.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::logs::{Entry, Logs};
use super::scenario::{Check, Scenario, Window};
use super::truth::{Curve, Note, SECOND, Truth};

/// A line was made no longer than this before its time in the log, and no later than this after.
const BEFORE_LINE: i64 = 150_000_000;
const AFTER_LINE: i64 = 20_000_000;
/// What another program does to a clock can go unnoticed for this long.
const UNNOTICED: i64 = 2 * SECOND;
/// The time in a Follow_Up rests on a timestamp, which is rounded to a tick.
const TICK: i64 = 8;

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) figures: Vec<String>,
    pub(super) faults: Vec<String>,
}

struct Judge<'a> {
    scenario: &'a Scenario,
    logs: &'a Logs,
    truth: &'a Truth,
    verdict: Verdict,
}

pub(super) fn judge(scenario: &Scenario, folder: &Path) -> Result<Verdict> {
    let (logs, truth) =
        (Logs::read(folder)?, Truth::parse(&fs::read_to_string(folder.join("truth"))?)?);
    let mut judge = Judge { scenario, logs: &logs, truth: &truth, verdict: Verdict::default() };
    scenario.checks.iter().for_each(|check| judge.check(check));
    logs.programs.keys().filter(|log| !log.contains('.')).for_each(|host| judge.conduct(host));
    let kernel = fs::read_to_string(folder.join("dmesg"))?;
    let has_complained = ["WARNING:", "BUG:", "Oops"].iter().any(|word| kernel.contains(word));
    judge.require(!has_complained, || "the kernel has complained".into());
    Ok(judge.verdict)
}

fn rms(values: &[i64]) -> f64 {
    (values.iter().map(|value| (*value as f64).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

impl<'a> Judge<'a> {
    fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        self.verdict.faults.extend((!holds).then(fault));
    }

    fn is_steady(&self, moment: i64) -> bool {
        self.scenario.windows.iter().any(|window| window.contains(&self.logs.second(moment)))
    }

    fn clock(&self, name: &str) -> &'a Curve {
        match name.strip_prefix("served on ") {
            Some(port) => self.truth.of(Note::Served, port),
            None => self.truth.of(Note::Reading, name),
        }
    }

    /// `curve` less the clock `reference`, at each of its readings that is wanted.
    fn errors(&self, curve: &Curve, reference: &str, is_wanted: impl Fn(i64) -> bool) -> Vec<i64> {
        let readings = curve.0.iter().filter(|(moment, _)| is_wanted(*moment));
        readings
            .filter_map(|(moment, time)| Some(time - self.clock(reference).at(*moment)?))
            .collect()
    }

    fn steady_errors(&self, clock: &str, reference: &str) -> Vec<i64> {
        self.errors(self.clock(clock), reference, |moment| self.is_steady(moment))
    }

    fn measure(&mut self, what: String, errors: &[i64], limit: i64) {
        let worst = errors.iter().map(|error| error.saturating_abs()).max().unwrap_or(i64::MAX);
        self.verdict.figures.push(format!("{what}: rms {:.1} ns, worst {worst} ns", rms(errors)));
        self.require(worst <= limit, || format!("{what} is beyond {limit} ns"));
    }

    fn check(&mut self, check: &Check) {
        match *check {
            Check::Agree { clock, reference, offset, limit } => {
                let errors = self.steady_errors(clock, reference).into_iter();
                let what = format!("{clock} less {reference}, from {offset} ns");
                self.measure(what, &Vec::from_iter(errors.map(|error| error - offset)), limit);
            }
            Check::NoWorse([ours, our_reference, theirs, their_reference]) => {
                let ours = rms(&self.steady_errors(ours, our_reference));
                let theirs = rms(&self.steady_errors(theirs, their_reference));
                self.verdict.figures.push(format!("rms {ours:.1} ns, and ptp4l {theirs:.1} ns"));
                self.require(ours <= theirs, || "ptp4l does better".into());
            }
            Check::Bounds { node, clock, port, served } => {
                self.bounds(node, clock, port, served, true)
            }
            Check::SampleBounds => self.bounds("slave", "system", "p1", "p0", false),
            Check::Serves { port, reference, limit } => {
                let errors = self.errors(self.truth.of(Note::Served, port), reference, |_| true);
                self.measure(format!("all time served on {port} less {reference}"), &errors, limit);
            }
            Check::Holds { clock, reference, limit } => {
                let start = self.scenario.windows.first().map_or(0.0, |window| *window.start());
                let errors =
                    self.errors(self.clock(clock), reference, |at| self.logs.second(at) >= start);
                self.measure(format!("{clock} less {reference} throughout"), &errors, limit);
            }
            Check::SourceError { port } => self.source_error(port),
            Check::Offsets(limit) => {
                let samples =
                    self.logs.events("slave", "sample").filter(|line| self.is_steady(line.moment));
                let offsets =
                    Vec::from_iter(samples.filter_map(|line| line.json["offset_ns"].as_i64()));
                self.measure("offset_ns".into(), &offsets, limit);
            }
            Check::RareReads(ports) => self.reads(ports),
            Check::Pulses { port, served, limit, silent } => {
                self.pulses(port, served, limit, silent)
            }
            Check::Says(log, text) | Check::NeverSays(log, text) => {
                let has = self.logs.lines(log).iter().any(|line| line.text.contains(text));
                let verb = if has { "says" } else { "never says" };
                self.require(has == matches!(check, Check::Says(..)), || {
                    format!("{log} {verb} {text}")
                });
            }
        }
    }

    fn bounds(&mut self, node: &str, clock: &str, port: &str, served: &str, is_steered: bool) {
        let (logs, truth) = (self.logs, self.truth);
        let (clock, served) = (self.clock(clock), truth.of(Note::Served, served));
        let error_at = |moment: i64, stated: i64| {
            let time = clock.at(moment)?;
            served.around(moment).map(|served| (time - served - stated).abs()).min()
        };
        let of_clock = |line: &Entry| {
            let moments = [line.moment - BEFORE_LINE, line.moment, line.moment + AFTER_LINE];
            moments.into_iter().filter_map(|moment| error_at(moment, 0)).min()
        };
        let of_sample = |line: &Entry| {
            let mut arrivals = truth.moments(Note::SyncArrived, port);
            error_at(
                arrivals.rfind(|at| *at <= line.moment + AFTER_LINE)?,
                line.json["offset_ns"].as_i64()?,
            )
        };
        let is_unnoticed = |line: &Entry| {
            let is_recent = |act: &&Entry| (0..UNNOTICED).contains(&(line.moment - act.moment));
            logs.acts.iter().filter(is_recent).any(|act| act.text.contains("phc_ctl"))
        };
        let statuses =
            logs.lines(&format!("{node}.status")).iter().filter(|line| !is_unnoticed(line));
        let claims = (logs.events(node, "state").chain(statuses).filter(|_| is_steered))
            .map(|line| (line, of_clock(line)))
            .chain(logs.events(node, "sample").map(|line| (line, of_sample(line))));

        let (mut count, mut closest) = (0, 0f64);
        for (line, error) in claims {
            let stated = ["bound_ns", "insider_bound_ns"].map(|field| line.json[field].as_i64());
            let Some(bound) = stated.into_iter().flatten().min() else { continue };
            let error = error.unwrap_or(i64::MAX);
            count += 1;
            // That of a clock which is yet to be stepped is all but its error.
            closest =
                closest.max(if bound < SECOND / 1000 { error as f64 / bound as f64 } else { 0.0 });
            self.require(error <= bound.saturating_add(TICK), || {
                format!(
                    "at {:.2} s {node} states {bound} ns, and is {error} ns wrong",
                    logs.second(line.moment)
                )
            });
        }
        self.verdict
            .figures
            .push(format!("{count} bounds of {node}; its error came to {closest:.2} of one"));
        self.require(count > 0, || format!("{node} states no bound"));
    }

    fn source_error(&mut self, port: &str) {
        let (logs, served) = (self.logs, self.truth.of(Note::Served, port));
        let claims = logs.events("slave", "sample").filter_map(|line| {
            let (moment, time) =
                served.0.iter().rfind(|(at, _)| *at <= line.moment + AFTER_LINE)?;
            Some((
                line,
                line.json["source_error_ns"].as_i64()?,
                time - self.clock("gnss").at(*moment)?,
            ))
        });
        let claims = Vec::from_iter(claims);
        self.require(!claims.is_empty(), || "no source error is stated".into());
        for (line, stated, error) in claims {
            self.require(error.abs() <= stated, || {
                format!(
                    "at {:.2} s the source error is {stated} ns, and the time {error} ns wrong",
                    logs.second(line.moment)
                )
            });
        }
    }

    fn reads(&mut self, ports: &[&str]) {
        let truth = self.truth;
        let steady =
            |note, port| Vec::from_iter(truth.moments(note, port).filter(|at| self.is_steady(*at)));
        let (first, last) = (ports[0], ports[ports.len() - 1]);
        let transits = steady(Note::SyncArrived, first).into_iter().filter_map(|came| {
            Some(came..truth.moments(Note::SyncLeft, last).find(|left| *left > came)?)
        });
        let transits = Vec::from_iter(transits);
        let seconds: f64 =
            self.scenario.windows.iter().map(|window| window.end() - window.start()).sum();
        let found = Vec::from_iter(
            ports
                .iter()
                .map(|port| (port, steady(Note::PhyRead, port), steady(Note::PulseLost, port))),
        );
        for (port, reads, lost) in found.into_iter().filter(|_| self.scenario.nic.is_phy()) {
            let rate = reads.len() as f64 / seconds;
            let is_in_transit = |read: &i64| transits.iter().any(|transit| transit.contains(read));
            self.verdict
                .figures
                .push(format!("a PHY's clock at {port} is read {rate:.1} times a second"));
            self.require(rate <= 1.5, || format!("{port} is read too often"));
            self.require(!reads.iter().any(is_in_transit), || {
                format!("{port} is read while a Sync waits")
            });
            self.require(lost.is_empty(), || {
                format!("reading {port} has cost {} pulses", lost.len())
            });
        }
    }

    fn pulses(&mut self, port: &str, served: &str, limit: i64, silent: &[Window]) {
        let (logs, served) = (self.logs, self.truth.of(Note::Served, served));
        let pulses = Vec::from_iter(self.truth.moments(Note::PulseOut, port));
        let from_second = |time: i64| ((time + SECOND / 2).rem_euclid(SECOND) - SECOND / 2).abs();
        let errors = pulses.iter().filter_map(|at| served.around(*at).map(from_second).min());
        self.measure(format!("the pulses of {port}"), &Vec::from_iter(errors), limit);
        let count = |window: &Window| {
            pulses.iter().filter(|at| window.contains(&logs.second(**at))).count()
        };
        self.require(silent.iter().map(count).sum::<usize>() == 0, || {
            format!("there are pulses in {silent:?} s")
        });
        for window in &self.scenario.windows {
            let is_whole = count(window) as f64 >= (window.end() - window.start()).floor() - 1.0;
            self.require(is_whole, || format!("pulses are missing in {window:?} s"));
        }
    }

    /// What every host's daemon must do in every scenario.
    fn conduct(&mut self, host: &str) {
        let (logs, scenario) = (self.logs, self.scenario);
        if let Some(end) = logs.lines(host).iter().position(|line| line.text.starts_with("EXITED"))
        {
            let last_words = &logs.lines(host)[end.saturating_sub(1)].text;
            let is_meant = logs.acts.iter().any(|act| act.text.contains("-KILL"));
            self.require(is_meant, || format!("{host} has ended: {last_words}"));
        }
        let mut unwanted = BTreeSet::new();
        let raised = logs.events(host, "alarm").filter(|line| line.json["active"] == true);
        for line in raised.chain(logs.events(host, "rejected")) {
            let name =
                line.json["name"].as_str().or(line.json["reason"].as_str()).unwrap_or_default();
            let may_pass = scenario.passing.contains(&name) && !self.is_steady(line.moment);
            if !may_pass && !scenario.standing.contains(&name) && unwanted.insert(name) {
                let at = logs.second(line.moment);
                self.verdict.faults.push(format!("{host} raises {name} at {at:.2} s"));
            }
        }
        let is_slave = logs.events(host, "started").any(|line| line.json["role"] == "slave");
        for window in &scenario.windows {
            let so_far = |event| {
                logs.events(host, event).filter(|line| logs.second(line.moment) <= *window.end())
            };
            let latest_first = |event, key: &'static str| {
                let mut seen = BTreeSet::new();
                Vec::from_iter(so_far(event).rev().filter(|line| {
                    seen.insert(
                        key.split(' ').map(|part| line.json[part].to_string()).collect::<String>(),
                    )
                }))
            };
            for line in latest_first("timestamps", "port") {
                let port = line.json["port"].as_str().unwrap_or_default();
                let wanted =
                    if scenario.in_software.contains(&port) { "software" } else { "hardware" };
                self.require(line.json["timestamps"] == wanted, || {
                    format!("{port} has no {wanted} timestamps in {window:?} s")
                });
            }
            for line in latest_first("alarm", "name subject") {
                let name = line.json["name"].as_str().unwrap_or_default();
                let is_over = line.json["active"] == false || scenario.standing.contains(&name);
                self.require(is_over, || format!("{host} still has {name} in {window:?} s"));
            }
            let last = so_far("state").next_back();
            let is_locked = last.is_some_and(|line| {
                line.json["state"] == "locked" && logs.second(line.moment) < *window.start()
            });
            self.require(is_locked || !is_slave, || {
                format!("{host} is not locked all through {window:?} s")
            });
        }
    }
}
