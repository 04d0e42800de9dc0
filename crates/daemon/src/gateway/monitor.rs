//! What a gateway's daemon makes of all that it sees: its state, its alarms and its report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use vouchtime_auth::{NodeRole, UtcOffset};
use vouchtime_gateway::{Credentials, Event, PeerState, Settings, Status, Transport};
use vouchtime_linux::Link;
use vouchtime_service::alarm::{Alarms, Common, Outlets};
use vouchtime_service::enrolment::{Enrolment, KeyWatch};
use vouchtime_wire::{Master, Span};

use super::alarm::{self, Alarm, Condition, Kind};
use super::config::Config;
use super::ends::Losses;
use super::line::{Line, Output};
use super::report::Report;

/// An incident's alarm lasts this long after its last frame.
const QUIET: Duration = Duration::from_secs(10);
/// Peers and links get this long to come up before they are missed.
const START: Duration = Duration::from_secs(3);

/// GOOSE repeats itself within a minute.
const LONGEST_PAUSE_MS: u64 = 65_000;

pub(super) type SiteDate = vouchtime_wire::Instant<Master>;

/// The gateway as of `date`, or else of the host's own. A date only chooses among keys that are all
/// listed as good, so a wrong one costs no protection.
pub(super) fn credentials(enrolment: &Enrolment, date: Option<SiteDate>) -> Option<Credentials> {
    let (member, keys) = enrolment.key_at(date.unwrap_or_else(host_date)).clone();
    Some(Credentials::new(enrolment.gateways()?.clone(), member, keys))
}

fn host_date() -> SiteDate {
    let secs = crate::host::now();
    SiteDate::at(Span::secs(UtcOffset::USUAL.to_roster(secs) as i64))
}

/// The network's interface, or a tunnel's address.
pub(super) fn network_of(config: &Config) -> String {
    config.listen().map_or(config.network().unwrap_or_default().into(), |own| own.to_string())
}

pub(super) struct Monitor<'a> {
    config: &'a Config,
    settings: Settings,
    pub(super) keys: KeyWatch,
    pub(super) in_use: Credentials,
    alarms: Alarms<Kind>,
    outlets: Outlets,
    started: Instant,
    state: &'static str,
    /// For each peer that is up, whether its frames' age was last said to be checked.
    ages: BTreeMap<String, bool>,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        config: &'a Config,
        settings: Settings,
        (enrolment, in_use): (Enrolment, Credentials),
        outlets: Outlets,
    ) -> Self {
        Self {
            config,
            settings,
            // No other's key can stop it by running out.
            keys: KeyWatch::new(enrolment, |_| false),
            in_use,
            alarms: Alarms::new(QUIET),
            outlets,
            started: Instant::now(),
            state: "",
            ages: BTreeMap::new(),
        }
    }

    pub(super) fn enrolled_line(&self) -> Line {
        Line::Enrolled {
            roster_version: self.keys.enrolment().roster().version(),
            gateways_version: self.in_use.list.keys().version(),
            key_generation: self.in_use.member.signer.generation,
        }
    }

    pub(super) fn record(&mut self, event: Event, output: &mut Output) {
        match event {
            Event::Peer { name, is_up } => output
                .print(&Line::Peer { peer: name, state: if is_up { "up" } else { "away" }.into() }),
            Event::Rekeyed => output.print(&Line::Rekeyed),
            Event::Refused(refusal) => {
                self.alarms.happened_often(
                    alarm::of_refusal(&refusal),
                    refusal.count,
                    Instant::now(),
                );
                output.report(Line::Rejected {
                    reason: refusal.cause,
                    blame: refusal.blame(),
                    count: refusal.count,
                });
            }
            _ => {}
        }
    }

    fn link_alarms(&self, links: &[Link]) -> Vec<Alarm> {
        let find = |name: &str| links.iter().find(|own| own.interface.name == name);
        let (asset, is_tap) = self.config.asset().unwrap_or_default();
        let mut found = Vec::new();
        for name in [asset].into_iter().chain(self.config.network()) {
            let message = match find(name) {
                None => "There is no such interface.",
                Some(link) if !link.interface.is_up => "It is not set up.",
                Some(link) if !link.has_carrier => "It has no carrier.",
                Some(_) => continue,
            };
            found.push(Alarm::new(Condition::LinkDown, name, message));
        }
        // A TAP is there to be bridged, but not with the network.
        let is_bridged = |name: &str| find(name).is_some_and(|own| own.bridged.is_some());
        if is_bridged(asset) && (!is_tap || self.config.network().is_some_and(is_bridged)) {
            found.push(Alarm::new(
                Condition::Bypassed,
                asset,
                "It is a port of a bridge, which can pass frames around the gateway.",
            ));
        } else if !is_tap && find(asset).is_some_and(|own| own.is_routed) {
            let message = "This host routes IP packets to and from it, around the gateway.";
            found.push(Alarm::new(Condition::Bypassed, asset, message));
        }
        if let Some(link) = self
            .config
            .network()
            .and_then(find)
            .filter(|own| (own.mtu as usize) < Settings::MIN_MTU)
        {
            let message =
                format!("Its MTU is {}, and a gateway needs {}.", link.mtu, Settings::MIN_MTU);
            found.push(Alarm::new(Condition::SmallMtu, &link.interface.name, message));
        }
        found
    }

    fn peer_alarms(&self, traffic: &Status) -> Vec<Alarm> {
        let is_alone = traffic.peers.iter().all(|own| own.state != PeerState::Up);
        let mut found = Vec::from_iter(traffic.peers.iter().filter_map(|own| match own.state {
            PeerState::Away => Some(Alarm::new(Condition::PeerAway, &own.name, "No frames pass to it or from it.")),
            PeerState::Unseen if !is_alone && self.config.expects(&own.name) => {
                Some(Alarm::new(Condition::PeerUnseen, &own.name, "It is in the site's list and has not answered since this gateway started, so no frames pass to it or from it."))
            }
            _ => None,
        }));
        if found.is_empty() && is_alone {
            found.push(Alarm::new(
                Condition::NoPeer,
                "",
                "No other gateway answers, so nothing is forwarded.",
            ));
        }
        found
    }

    fn traffic_alarms(&self, traffic: &Status) -> Vec<Alarm> {
        let name = self.in_use.member.name.as_str();
        let refused = traffic
            .streams
            .iter()
            .find(|own| own.refused && own.publisher == name && own.silent_ms < LONGEST_PAUSE_MS);
        let refused = refused.map(|own| {
            let message = format!("Its asset publishes GOOSE with APPID {:#06x} to {}, which is listed for another gateway. No subscriber gets it.", own.appid, own.address);
            Alarm::new(Condition::StreamRefused, "", message)
        });
        let bare = (self.settings.transport == Transport::Udp).then(|| {
            Alarm::new(
                Condition::NoProtection,
                "",
                "Anyone on the network can read and forge frames.",
            )
        });
        refused.into_iter().chain(bare).collect()
    }

    /// Raises and clears alarms, prints what has changed, and returns the report.
    pub(super) fn review(
        &mut self,
        (mut traffic, losses): (Status, Losses),
        links: &[Link],
        date: Option<SiteDate>,
        output: &mut Output,
    ) -> Report {
        let now = Instant::now();
        let mut found = self.link_alarms(links);
        let state = match traffic.peers.iter().any(|own| own.state == PeerState::Up) {
            _ if self.keys.enrolment().last_key().is_none() => "not-enrolled",
            _ if found.iter().any(|own| own.kind() == Some(Condition::LinkDown.into())) => {
                "link-down"
            }
            true => "forwarding",
            false => "alone",
        };
        if state == "forwarding" || state == "alone" {
            found.extend(self.peer_alarms(&traffic));
        }
        found.extend(self.traffic_alarms(&traffic));
        let is_whole = found.is_empty();
        found.retain(|_| now - self.started >= START);
        found.extend(self.keys.alarms(
            &self.in_use.member,
            date.unwrap_or_else(host_date),
            traffic.time_error_ns.is_some(),
        ));
        for (outlet, failure) in self.outlets.failures() {
            self.alarms.set(Common::AlarmNotSent, outlet, failure);
        }
        if losses.urgent > 0 {
            let alarm = Alarm::new(
                Condition::Overrun,
                "",
                "A queue in this host was full, and trips or samples may have been lost.",
            );
            self.alarms.happened_often(alarm, losses.urgent, now);
        }
        if let Some(error) = losses.error {
            self.alarms.happened(
                Alarm::new(
                    Condition::CannotSend,
                    "",
                    format!("The kernel has refused a frame: {error}."),
                ),
                now,
            );
        }
        self.alarms.review(found, now);

        if std::mem::replace(&mut self.state, state) != state {
            output.print(&Line::State { state: state.into() });
        }
        let up = traffic.peers.iter().filter(|own| own.state == PeerState::Up);
        let before = std::mem::replace(
            &mut self.ages,
            up.map(|own| (own.name.clone(), own.age_checked)).collect(),
        );
        for (peer, checked) in
            self.ages.iter().filter(|(peer, checked)| before.get(*peer) != Some(checked))
        {
            output.print(&Line::Age { peer: peer.clone(), checked: *checked });
        }
        for (active, alarm) in self.alarms.take_changes() {
            self.outlets.send(active, &alarm);
            output.print(&Line::Alarm { active, alarm });
        }
        for (cause, count) in losses.counts {
            *traffic.dropped.entry(cause.into()).or_default() += count;
        }
        self.report(traffic, is_whole, now)
    }

    fn report(&self, traffic: Status, is_whole: bool, now: Instant) -> Report {
        let (settings, alarms) = (&self.settings, self.alarms.list(now));
        Report {
            ok: self.state == "forwarding" && is_whole && alarms.is_empty(),
            name: self.in_use.member.name.clone(),
            role: NodeRole::Gateway,
            state: self.state.into(),
            transport: settings.transport,
            protection: match settings.transport {
                Transport::Macsec => settings.protection.as_str(),
                Transport::Dtls => "encrypt",
                _ => "none",
            }
            .into(),
            mka: settings.mka.is_some(),
            asset: self.config.asset().unwrap_or_default().0.into(),
            network: network_of(self.config),
            pass: settings.pass.iter().map(ToString::to_string).collect(),
            max_age_ns: settings.max_age.as_nanos() as i64,
            uptime_ms: (now - self.started).as_millis() as u64,
            roster_version: self.keys.enrolment().roster().version(),
            gateways_version: self.in_use.list.keys().version(),
            key_generation: self.in_use.member.signer.generation,
            key_expires: self.keys.expires(),
            traffic,
            alarms,
        }
    }
}
