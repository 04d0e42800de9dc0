//! Answers to Management messages, so that pmc and its like can read the standard data sets and the
//! most used of linuxptp's own. Nothing is ever changed by one.

use vouchtime_wire::management::{
    self, CurrentDataSet, DefaultDataSet, Description, Error, ParentDataSet, PortDataSet,
    TimePropertiesDataSet, TimeStatus, TransparentDataSet, TransparentPortDataSet, action,
};

use super::state::Instance;
use crate::base::*;
use crate::config::RECEIPT_TIMEOUT;
use crate::event::PortState;
use crate::io::{Checked, Refusal, Spend, error_ns};
use crate::port::PortDuty;

const NULL_MANAGEMENT: u16 = 0x0000;
const CLOCK_DESCRIPTION: u16 = 0x0001;
const USER_DESCRIPTION: u16 = 0x0002;
const DEFAULT_DATA_SET: u16 = 0x2000;
const CURRENT_DATA_SET: u16 = 0x2001;
const PARENT_DATA_SET: u16 = 0x2002;
const TIME_PROPERTIES_DATA_SET: u16 = 0x2003;
const PORT_DATA_SET: u16 = 0x2004;
const PRIORITY1: u16 = 0x2005;
const PRIORITY2: u16 = 0x2006;
const DOMAIN: u16 = 0x2007;
const SLAVE_ONLY: u16 = 0x2008;
const LOG_ANNOUNCE_INTERVAL: u16 = 0x2009;
const ANNOUNCE_RECEIPT_TIMEOUT: u16 = 0x200a;
const LOG_SYNC_INTERVAL: u16 = 0x200b;
const VERSION_NUMBER: u16 = 0x200c;
const CLOCK_ACCURACY: u16 = 0x2010;
const UTC_PROPERTIES: u16 = 0x2011;
const TRACEABILITY_PROPERTIES: u16 = 0x2012;
const TIMESCALE_PROPERTIES: u16 = 0x2013;
const TRANSPARENT_CLOCK_DEFAULT_DATA_SET: u16 = 0x4000;
const TRANSPARENT_CLOCK_PORT_DATA_SET: u16 = 0x4001;
const PRIMARY_DOMAIN: u16 = 0x4002;
const DELAY_MECHANISM: u16 = 0x6000;
const LOG_MIN_PDELAY_REQ_INTERVAL: u16 = 0x6001;

const TIME_STATUS_NP: u16 = 0xc000;
const GRANDMASTER_SETTINGS_NP: u16 = 0xc001;
const PORT_DATA_SET_NP: u16 = 0xc002;
const PORT_PROPERTIES_NP: u16 = 0xc004;
const PORT_STATS_NP: u16 = 0xc005;

const SLAVE_ONLY_CLASS: u8 = 255;

/// What only the driver knows of a port.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PortFacts {
    /// The name of its interface.
    pub interface: String,
    /// Its address, if it speaks UDP.
    pub address: Option<std::net::IpAddr>,
    /// How many messages of each messageType have come.
    pub received: [u64; 16],
    /// How many have left.
    pub sent: [u64; 16],
}

impl Instance {
    /// Answers a request from the network, in plain PTP.
    pub(super) fn manage(&mut self, ingress: usize, message: &Message) -> Checked {
        if matches!(message.body, Body::Management(_)) && !self.security.allows_management() {
            return Err(Refusal::NotOurs);
        }
        for answer in self.answers(ingress, message, &[], true) {
            self.ports[ingress].gate.queries.spend(self.env.local())?;
            self.out.send(&self.env, ingress, &answer, None);
        }
        Ok(())
    }

    /// The answers to a request that is addressed to us: one for each port, or else one for the clock
    /// if that `is_wanted`.
    pub(crate) fn answers(
        &self,
        ingress: usize,
        message: &Message,
        facts: &[PortFacts],
        is_wanted: bool,
    ) -> Vec<Message> {
        let id = message.tlvs.first().and_then(management::requested);
        let (Body::Management(request), Some(id)) = (message.body, id) else { return Vec::new() };
        let (action, refusal) = match request.action & 0xf {
            action::GET => (action::RESPONSE, None),
            action::SET => (action::RESPONSE, Some(Error::NotSetable)),
            action::COMMAND => (action::ACKNOWLEDGE, Some(Error::NotSupported)),
            _ => return Vec::new(),
        };
        if ![ClockIdentity::ALL, self.env.identity].contains(&request.target.clock) {
            return Vec::new();
        }
        let addressed = (0..self.ports.len())
            .filter(|&port| [u16::MAX, port as u16 + 1].contains(&request.target.number));
        let mut answers: Vec<(usize, Result<Vec<u8>, Error>)> = addressed
            .filter_map(|port| Some((port, Ok(self.port_data(port, id, facts.get(port))?))))
            .collect();
        if answers.is_empty() || refusal.is_some() {
            let data = self.clock_data(id).ok_or(Error::NotSupported);
            answers = Vec::from_iter(is_wanted.then(|| (ingress, refusal.map_or(data, Err))));
        }
        let hops = request.starting_boundary_hops.saturating_sub(request.boundary_hops);
        let body = Body::Management(Management {
            target: message.header.source,
            starting_boundary_hops: hops,
            boundary_hops: hops,
            action,
            reserved: 0,
        });
        let answer = |(port, data)| {
            let mut answer = self.env.message(port, message.header.sequence, body);
            answer.tlvs.push(management::answer(id, data));
            answer
        };
        answers.into_iter().map(answer).collect()
    }

    fn clock_data(&self, id: u16) -> Option<Vec<u8>> {
        let (env, settings) = (&self.env, &self.env.settings);
        // What this clock announces, or would.
        let (mut own, own_flags) = self.parts.server.announce(env);
        if !self.role.may_serve() {
            own.quality.class = SLAVE_ONLY_CLASS;
        }
        let is_serving = self.states.contains(&Some(PortState::Master));
        let master = self.masters.best(env).filter(|best| {
            !is_serving
                || self.role.duty(best.port) == PortDuty::Follow && self.parts.follower.is_own()
        });
        let alone = self.parts.server.repeated().unwrap_or((own, own_flags));
        let (data, flags) = master.map_or(alone, |master| (master.data, master.flags));
        let flags = flags.0.to_be_bytes()[1];
        let (ports, is_slave) = (
            self.ports.len() as u16,
            u8::from(settings.role == Role::Slave && !settings.is_boundary),
        );
        let is_transparent = settings.role == Role::TransparentClock;
        let latest = self.parts.follower.latest();
        let (offset, delay) = latest.map(|last| (last.offset, last.link_delay)).unwrap_or_default();
        Some(match id {
            USER_DESCRIPTION => management::text(settings.name.as_str()),
            DEFAULT_DATA_SET => DefaultDataSet {
                flags: [1 | is_slave << 1, 0],
                ports,
                priority1: own.priority1,
                quality: own.quality,
                priority2: own.priority2,
                identity: env.identity,
                domain: settings.domain,
            }
            .to_bytes(),
            CURRENT_DATA_SET => CurrentDataSet {
                steps_removed: master
                    .map_or(0, |master| master.data.steps_removed.saturating_add(1)),
                offset: offset.into(),
                delay: delay.into(),
            }
            .to_bytes(),
            PARENT_DATA_SET => ParentDataSet {
                parent: master
                    .map_or(PortIdentity { clock: env.identity, number: 0 }, |m| m.sender),
                statistics: ParentDataSet::NO_STATISTICS,
                priority1: data.priority1,
                quality: data.quality,
                priority2: data.priority2,
                grandmaster: data.grandmaster,
            }
            .to_bytes(),
            TIME_PROPERTIES_DATA_SET => TimePropertiesDataSet {
                utc_offset: data.utc_offset,
                flags,
                time_source: data.time_source,
            }
            .to_bytes(),
            TIME_STATUS_NP => TimeStatus {
                offset_ns: saturated(offset),
                ingress_ns: latest
                    .map_or(0, |last| saturated(last.master.since_epoch() + last.offset)),
                time_base: [0; 22],
                has_grandmaster: master.is_some().into(),
                grandmaster: data.grandmaster,
            }
            .to_bytes(),
            GRANDMASTER_SETTINGS_NP => {
                let [_, flags] = own_flags.0.to_be_bytes();
                [own.quality.to_bytes(), own.utc_offset.to_bytes(), vec![flags, own.time_source]]
                    .concat()
            }
            PRIORITY1 => vec![own.priority1],
            PRIORITY2 => vec![own.priority2],
            DOMAIN => vec![settings.domain],
            SLAVE_ONLY => vec![is_slave],
            CLOCK_ACCURACY => vec![own.quality.accuracy],
            UTC_PROPERTIES => [&data.utc_offset.to_be_bytes()[..], &[flags & 0x07]].concat(),
            TRACEABILITY_PROPERTIES => vec![flags & 0x30],
            TIMESCALE_PROPERTIES => vec![flags & 0x08, data.time_source],
            TRANSPARENT_CLOCK_DEFAULT_DATA_SET if is_transparent => TransparentDataSet {
                identity: env.identity,
                ports,
                delay_mechanism: settings.delay_mechanism as u8,
                domain: settings.domain,
            }
            .to_bytes(),
            PRIMARY_DOMAIN if is_transparent => vec![settings.domain],
            _ => return None,
        })
    }

    fn port_data(&self, index: usize, id: u16, facts: Option<&PortFacts>) -> Option<Vec<u8>> {
        let (env, settings, port) = (&self.env, &self.env.settings, &self.ports[index]);
        let peer_delay: Correction = port.link.plain_delay(env.local()).unwrap_or_default().into();
        let (identity, mechanism) = (env.port_identity(index), settings.mechanism(index));
        let is_transparent = settings.role == Role::TransparentClock;
        Some(match id {
            NULL_MANAGEMENT => Vec::new(),
            CLOCK_DESCRIPTION => Description {
                clock_type: match (is_transparent, settings.is_boundary) {
                    (true, _) => 0x0800 << mechanism as u8,
                    (_, true) => 0x4000,
                    _ => 0x8000,
                },
                mac: env.attachments[index].mac,
                product: &format!(
                    "vouchtime;{};",
                    if settings.is_boundary { "boundary-clock" } else { settings.role.as_str() }
                ),
                revision: concat!(";;", env!("CARGO_PKG_VERSION")),
                user: settings.name.as_str(),
                profile: settings.profile.identity(mechanism),
            }
            .encode_with(facts.and_then(|own| own.address)),
            PORT_DATA_SET => PortDataSet {
                identity,
                state: self.states[index].map_or(1, code),
                log_delay_interval: settings.log_pdelay_interval,
                peer_delay,
                log_announce_interval: settings.log_announce_interval,
                announce_timeout: RECEIPT_TIMEOUT,
                log_sync_interval: settings.log_sync_interval,
                delay_mechanism: mechanism as u8,
                log_pdelay_interval: settings.log_pdelay_interval,
                version: 2,
            }
            .to_bytes(),
            LOG_ANNOUNCE_INTERVAL => settings.log_announce_interval.to_bytes(),
            ANNOUNCE_RECEIPT_TIMEOUT => vec![RECEIPT_TIMEOUT],
            LOG_SYNC_INTERVAL => settings.log_sync_interval.to_bytes(),
            VERSION_NUMBER => vec![2],
            TRANSPARENT_CLOCK_PORT_DATA_SET if is_transparent => TransparentPortDataSet {
                identity,
                is_faulty: (self.states[index] == Some(PortState::Faulty)).into(),
                log_pdelay_interval: settings.log_pdelay_interval,
                peer_delay,
            }
            .to_bytes(),
            PORT_DATA_SET_NP => {
                let is_capable = i32::from(port.capability(env).is_ok());
                [error_ns(settings.max_link_delay).to_bytes(), is_capable.to_bytes()].concat()
            }
            PORT_PROPERTIES_NP => {
                let kinds =
                    [self.states[index].map_or(1, code), env.attachments[index].is_hardware.into()];
                [identity.to_bytes(), kinds.into(), management::text(&facts?.interface)].concat()
            }
            PORT_STATS_NP => management::port_statistics(identity, &facts?.received, &facts?.sent),
            DELAY_MECHANISM => vec![mechanism as u8],
            LOG_MIN_PDELAY_REQ_INTERVAL => settings.log_pdelay_interval.to_bytes(),
            _ => return None,
        })
    }
}

fn saturated(span: Span) -> i64 {
    span.as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn code(state: PortState) -> u8 {
    match state {
        PortState::Faulty => 2,
        PortState::Disabled => 3,
        PortState::Listening | PortState::Forwarding => 4,
        PortState::PreMaster => 5,
        PortState::Master => 6,
        PortState::Passive => 7,
        PortState::Uncalibrated => 8,
        PortState::Slave => 9,
    }
}
