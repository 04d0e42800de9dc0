//! Joins a clock to its site: it carries the courier's letters over PTP, and makes the node's report.

use std::net::TcpListener;
use std::time::Instant;

use anyhow::Result;
use rand::RngExt;
use vouchtime_auth::{Name, Role};
use vouchtime_clock::{Correspondent, Credentials, Node};
use vouchtime_service::courier::{Courier, Neighbour, Output};
use vouchtime_service::enrolment::{Enrolment, Reloader};
use vouchtime_service::host::system_rng;
use vouchtime_service::local::{Bulletin, Desk, Errand, HostTime};
use vouchtime_service::overview::{Collector, Neighbourhood, Summary, interval};
use vouchtime_wire::{ClockIdentity, Reading, Span};

use crate::config::Config;
use crate::descriptors::ClientShares;
use crate::gateway::remedy_for;
use crate::host::raw_now;
use crate::program::Program;
use crate::status::Report;

/// News is reported at once, but no sooner than this after the last report.
const LEAST_GAP: Span = Span::millis(500);

pub(super) struct Site {
    courier: Courier<Correspondent>,
    collector: Option<Collector>,
    /// For the gateways of this host.
    desk: Option<Desk>,
    enrolment: Enrolment,
    takes_letters: bool,
    signed_ports: usize,
    run: u32,
    serial: u64,
    /// When the last report was made, and to whom it went.
    reported: Option<(Instant, Vec<ClockIdentity>)>,
    has_news: bool,
}

fn site_time_ms(node: &Node, now: Reading) -> Option<i64> {
    node.site_time(now.local)
        .and_then(|own| (own.since_epoch().as_nanos() / 1_000_000).try_into().ok())
}

impl Site {
    pub(super) fn start(
        config: &Config,
        enrolment: &Enrolment,
        own: ClockIdentity,
        web: Option<TcpListener>,
    ) -> Result<Self> {
        let start = || {
            Collector::start(
                enrolment,
                (config.state_folder(), web),
                ClientShares::of(config).site,
                remedy_for,
            )
        };
        let mut courier =
            Courier::new(config.collects().then_some(own), config.role() != Role::Slave, raw_now());
        courier.set_shelf(enrolment.shelf());
        let mut desk = config
            .file
            .site
            .letters
            .then(|| Desk::new(enrolment.roster().site(), config.role(), raw_now()));
        desk.iter_mut().for_each(|own| own.set_shelf(enrolment.shelf(), raw_now()));
        Ok(Self {
            courier,
            desk,
            collector: config.collects().then(start).transpose()?,
            enrolment: enrolment.clone(),
            takes_letters: config.file.site.letters,
            signed_ports: config.file.port.len(),
            run: system_rng()?.random(),
            serial: 0,
            reported: None,
            has_news: false,
        })
    }

    pub(super) fn enrolled(&mut self, enrolment: &Enrolment) {
        self.enrolment = enrolment.clone();
        self.courier.set_shelf(enrolment.shelf());
        self.collector.iter().for_each(|own| own.enrolled(enrolment));
        self.desk.iter_mut().for_each(|own| own.set_shelf(enrolment.shelf(), raw_now()));
        self.courier.tick(raw_now());
        self.has_news = true;
    }

    /// Something has changed that the site should soon hear of.
    pub(super) fn note_news(&mut self) {
        self.has_news = true;
    }

    fn meet(&mut self, node: &mut Node) {
        let all = if self.takes_letters { node.correspondents() } else { Vec::new() };
        let describe = |who: Correspondent| {
            let (clock, member) = (who.peer.clock, self.enrolment.roster().find(who.peer.clock));
            Neighbour {
                clock,
                name: member.map_or(Name::from(clock), |own| own.name.clone()).to_string(),
                needs_greeting: all.binary_search(&(who, true)).is_ok(),
                is_revoked: member.is_none_or(|own| own.is_revoked),
                relays: member.is_some_and(|own| own.roles != [Role::Slave] && !own.is_revoked),
            }
        };
        self.courier.set_neighbours(
            &Vec::from_iter(all.iter().map(|own| own.0)),
            describe,
            raw_now(),
        );
    }

    /// Call it several times a second. Returns whether a report is due.
    pub(super) fn tick(&mut self, node: &mut Node) -> bool {
        self.meet(node);
        self.courier.tick(raw_now());
        let (collectors, usual) = (self.courier.collectors(), interval(self.enrolment.roster()));
        let is_due = |(at, told): &(Instant, Vec<ClockIdentity>)| {
            let has_news = self.has_news || *told != collectors;
            Span::from(at.elapsed()) >= if has_news { LEAST_GAP.max(usual / 4) } else { usual }
        };
        !collectors.is_empty() && self.reported.as_ref().is_none_or(is_due)
    }

    pub(super) fn report(
        &mut self,
        (node, now): (&Node, Reading),
        report: &Report,
        shares: Vec<(String, i64)>,
        signer: &Credentials,
    ) {
        let ports = report.ports.iter().enumerate().map(|(index, port)| {
            let signed =
                node.health(now, index).map(|own| own.signed_neighbours).unwrap_or_default();
            // One in the roster that only asks us is left to report the link itself.
            let stranger = port.neighbour.iter().filter(|_| signed.is_empty());
            Neighbourhood {
                port: port.name.clone(),
                state: port.state.to_string(),
                neighbours: signed.iter().chain(stranger).map(Name::to_string).collect(),
                plain: index >= self.signed_ports,
            }
        });
        let obstacle = report
            .obstacle
            .iter()
            .filter(|own| report.alarms.iter().all(|other| other.name != own.name));
        self.serial += 1;
        let summary = Summary {
            ok: report.ok,
            state: report.state.clone(),
            grandmaster: report.grandmaster.as_ref().map(Name::to_string),
            offset_ns: report.offset_ns.filter(|_| report.state == "locked"),
            guarantee_ns: report.guarantee.guarantee_ns,
            utc_guarantee_ns: report
                .guarantee
                .utc_guarantee_ns
                .or(report.source_error_ns.filter(|_| report.role == Role::Grandmaster)),
            roster_version: report.roster_version,
            roster_mark: Some(Summary::mark_of(&signer.roster)),
            gateways_mark: None,
            survey_version: report.survey_version,
            boundary: report.program == Program::BoundaryClock,
            software: env!("CARGO_PKG_VERSION").into(),
            history_head: report.history_head.clone(),
            alarms: obstacle.chain(&report.alarms).map(Into::into).collect(),
            more_alarms: 0,
            ports: ports.collect(),
            shares: if report.state == "locked" { shares } else { Vec::new() },
            site_time_ms: site_time_ms(node, now),
            run: self.run,
            serial: self.serial,
        };
        self.courier.report(&summary.sign(
            signer.roster.site(),
            signer.member.signer,
            &signer.keys,
        ));
        self.reported = Some((Instant::now(), self.courier.collectors()));
        self.has_news = false;
    }

    /// Tells the gateways of this host the `time`, if there are any.
    pub(super) fn tell_gateways(&mut self, time: impl FnOnce() -> Option<HostTime>) {
        let bulletin =
            || Bulletin { takes_reports: !self.courier.collectors().is_empty(), time: time() };
        self.desk
            .iter_mut()
            .zip([bulletin])
            .for_each(|(own, bulletin)| own.tick(raw_now(), bulletin));
    }

    /// Waits until one of them has brought something. It is safe to cancel.
    pub(super) async fn next_errand(&mut self) -> Option<Errand> {
        Some(self.desk.as_mut()?.next(raw_now).await)
    }

    pub(super) fn run(&mut self, errand: Errand, reloader: &Reloader) {
        match errand {
            Errand::Document(from, arrival) => {
                let desk = self.desk.as_mut().filter(|_| !reloader.offer(arrival));
                desk.into_iter().for_each(|own| own.dropped(from, raw_now()));
            }
            Errand::Report(report) => self.courier.report(&report),
            _ => {}
        }
    }

    /// Passes letters both ways between the node and the courier, and hands on what they bring.
    pub(super) fn exchange(
        &mut self,
        node: &mut Node,
        now: impl Fn() -> Reading,
        reloader: &Reloader,
    ) {
        while let Some((from, letter)) = node.poll_letter() {
            if !self.courier.knows(from) && self.takes_letters {
                self.meet(node);
            }
            self.courier.receive(from, &letter, raw_now());
        }
        while let Some(output) = self.courier.poll() {
            match output {
                Output::Letter(to, letter) => node.send_letter(to, &letter),
                Output::Document(from, arrival) => {
                    if !reloader.offer(arrival) {
                        self.courier.dropped(from, raw_now());
                    }
                }
                Output::Report(report) => {
                    self.collector
                        .iter()
                        .zip([report])
                        .for_each(|(own, report)| own.take(report, site_time_ms(node, now())));
                }
            }
        }
    }
}
