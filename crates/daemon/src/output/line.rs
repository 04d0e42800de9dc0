//! What a daemon prints: one type, which is also its JSON.

use serde::{Deserialize, Serialize};
use vouchtime_auth::{Name, Reason, Role};
use vouchtime_clock::{Adjustment, Event, Measurement, Notice, Policy, PortState, State};
use vouchtime_linux::HostReading;
use vouchtime_wire::{Leap, Reading, Span};

use super::words::describe;
use crate::Alarm;
use crate::config::Mode;

/// One line of output. `docs/configuration.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub enum Line {
    Started {
        name: Name,
        role: Role,
        ports: Vec<String>,
        mode: Mode,
        policy: Policy,
        steer: String,
    },
    Confined {
        capabilities: Vec<String>,
        landlock: bool,
    },
    Enrolled {
        roster_version: u64,
        key_generation: u16,
    },
    Alarm {
        active: bool,
        #[serde(flatten)]
        alarm: Alarm,
    },
    Sample(Sample),
    CrossCheck(CrossCheck),
    Rejected {
        reason: Reason,
        blame: String,
        port: String,
        count: u64,
    },
    State {
        state: State,
        grandmaster: Option<Name>,
        bound_ns: Option<i64>,
        insider_bound_ns: Option<i64>,
    },
    Port {
        port: String,
        state: PortState,
    },
    Timestamps {
        port: String,
        timestamps: String,
        phc: Option<u32>,
    },
    Quality {
        clock_class: u8,
        clock_accuracy: u8,
        source_error_ns: Option<i64>,
        traceable: bool,
        utc_offset: i16,
        utc_offset_valid: bool,
        leap: i16,
    },
    Step {
        by_ns: i64,
    },
    Notice {
        message: String,
        count: u64,
    },
    Warning {
        message: String,
        count: u64,
    },
    Clock {
        host_ns: i64,
        clock_ns: i64,
    },
    Stopped,
}

/// A measurement that a slave accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct Sample {
    pub offset_ns: i64,
    pub verified: bool,
    pub hops: usize,
    pub bound_ns: Option<i64>,
    pub insider_bound_ns: Option<i64>,
    pub unvouched_ns: Option<i64>,
    pub source_error_ns: Option<i64>,
    pub grandmaster: Name,
    pub link_delay_ns: i64,
    pub clock_class: u8,
    pub port: String,
    pub path: Vec<HopLine>,
}

/// One transparent clock's signed share of a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct HopLine {
    pub name: Name,
    pub residence_ns: i64,
    pub link_delay_ns: i64,
    pub bound_ns: Option<i64>,
}

/// The node's time held against an NTS server's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct CrossCheck {
    pub server: String,
    pub offset_ns: i64,
    pub bound_ns: i64,
    pub agrees: bool,
}

fn saturate(nanos: i128) -> i64 {
    nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(crate) fn nearest(span: Span) -> i64 {
    saturate((span + Span::nanos(1) / 2).as_nanos())
}

/// With room for the rounding of the value that it bounds.
pub(crate) fn bound(span: Span) -> i64 {
    saturate((span + Span::nanos(1) / 2).as_nanos_ceil())
}

impl Sample {
    fn of(measurement: &Measurement, port: String) -> Self {
        let voucher = measurement.voucher.as_ref();
        let path = voucher.iter().flat_map(|voucher| &voucher.hops).map(|hop| HopLine {
            name: hop.name.clone(),
            residence_ns: nearest(hop.residence),
            link_delay_ns: nearest(hop.link_delay),
            bound_ns: hop.bound.map(bound),
        });
        Self {
            offset_ns: nearest(measurement.offset),
            verified: voucher.is_some(),
            hops: voucher.map_or(0, |voucher| voucher.hops.len()),
            bound_ns: voucher
                .filter(|voucher| voucher.unvouched.is_none())
                .map(|voucher| bound(voucher.bounds.outsider)),
            unvouched_ns: voucher.and_then(|voucher| voucher.unvouched).map(nearest),
            insider_bound_ns: voucher.map(|voucher| bound(voucher.bounds.insider)),
            source_error_ns: voucher.and_then(|voucher| voucher.source_error).map(nearest),
            grandmaster: measurement.grandmaster.clone(),
            link_delay_ns: nearest(measurement.link_delay),
            clock_class: measurement.class,
            port,
            path: path.collect(),
        }
    }
}

impl Line {
    /// The line for an event, if it has one. `port_name` turns an index into a name.
    pub fn of(event: &Event, port_name: impl Fn(usize) -> String) -> Option<Self> {
        Some(match event {
            Event::Adjust(Adjustment::Step(by)) => Self::Step { by_ns: nearest(*by) },
            Event::Adjust(_) => return None,
            Event::Port { port, state } => Self::Port { port: port_name(*port), state: *state },
            Event::Quality(quality) => Self::Quality {
                clock_class: quality.clock.class,
                clock_accuracy: quality.clock.accuracy,
                source_error_ns: quality.error.map(bound),
                traceable: quality.is_traceable,
                utc_offset: quality.utc.offset,
                utc_offset_valid: quality.utc.is_valid,
                leap: quality.utc.leap.map_or(0, Leap::seconds),
            },
            Event::Sample(measurement) => {
                Self::Sample(Sample::of(measurement, port_name(measurement.port)))
            }
            Event::Rejected { port, rejection } => Self::Rejected {
                reason: rejection.reason,
                blame: rejection.blame.to_string(),
                port: port_name(*port),
                count: 1,
            },
            Event::RejectedDatagram(rejection) => Self::Rejected {
                reason: rejection.reason,
                blame: rejection.blame.to_string(),
                port: "udp".into(),
                count: 1,
            },
            Event::Status(status) => Self::State {
                state: status.state,
                grandmaster: status.grandmaster.clone(),
                bound_ns: status.bounds.map(|bounds| bound(bounds.outsider)),
                insider_bound_ns: status.bounds.map(|bounds| bound(bounds.insider)),
            },
            Event::Notice(
                notice @ (Notice::ForeignGrandmaster { .. }
                | Notice::WaitingForForeign { .. }
                | Notice::OtherDomain { .. }
                | Notice::UnsignedSwitch { .. }
                | Notice::NoAddress(_)
                | Notice::PulseUnnamed
                | Notice::ClockJumped),
            ) => Self::Warning { message: describe(notice, port_name)?, count: 1 },
            Event::Notice(notice) => {
                Self::Notice { message: describe(notice, port_name)?, count: 1 }
            }
        })
    }

    pub(crate) fn clock(host: HostReading, own: Reading) -> Self {
        Self::Clock { host_ns: nearest(host.raw), clock_ns: nearest(own.wall.since_epoch()) }
    }

    /// How many times it happened, if it is a kind of line whose repeats are folded.
    pub(super) fn count_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Rejected { count, .. }
            | Self::Notice { count, .. }
            | Self::Warning { count, .. } => Some(count),
            _ => None,
        }
    }
}
