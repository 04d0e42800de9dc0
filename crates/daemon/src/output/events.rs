//! Turns the core's events into lines. Times become whole nanoseconds here, and each bound is
//! rounded outward so that it still holds for the figure that is printed.

use vouchtime_auth::Rejection;
use vouchtime_clock::{Adjustment, Event, Guarantee, Measurement, Notice};
use vouchtime_wire::{Leap, Span};

use super::line::{Guaranteed, HopLine, Line, Sample, Standing};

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

impl Guaranteed {
    pub(crate) fn of(guarantee: Option<&Guarantee>) -> Self {
        let assumes = guarantee.iter().flat_map(|own| &own.assumes);
        Self {
            guarantee_ns: guarantee.map(|own| bound(own.error)),
            utc_guarantee_ns: guarantee.and_then(|own| own.utc_error).map(bound),
            assumes: assumes.map(ToString::to_string).collect(),
        }
    }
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
            guarantee: Guaranteed::of(voucher.and_then(|voucher| voucher.guarantee.as_ref())),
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
    /// As [`Line::of`], with every field that a daemon prints.
    #[doc(hidden)]
    pub fn in_full(event: &Event, port_name: impl Fn(usize) -> String) -> Option<Self> {
        Some(match (Self::of(event, port_name)?, event) {
            (
                Self::State { state, grandmaster, bound_ns, insider_bound_ns },
                Event::Status(own),
            ) => {
                let guarantee = Guaranteed::of(own.guarantee.as_ref());
                Self::Standing(Standing {
                    state,
                    grandmaster,
                    bound_ns,
                    insider_bound_ns,
                    guarantee,
                })
            }
            (line, _) => line,
        })
    }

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
            Event::Rejected { port, rejection } => rejected(rejection, port_name(*port)),
            Event::RejectedDatagram(rejection) => rejected(rejection, "udp".into()),
            Event::Status(status) => Self::State {
                state: status.state,
                grandmaster: status.grandmaster.clone(),
                bound_ns: status.bounds.map(|bounds| bound(bounds.outsider)),
                insider_bound_ns: status.bounds.map(|bounds| bound(bounds.insider)),
            },
            Event::Notice(notice) => return describe(notice, port_name),
        })
    }
}

fn rejected(Rejection { reason, blame }: &Rejection, port: String) -> Line {
    Line::Rejected { reason: *reason, blame: blame.to_string(), port, count: 1 }
}

fn describe(notice: &Notice, name_of: impl Fn(usize) -> String) -> Option<Line> {
    let warn = |message: String| Some(Line::Warning { message, count: 1 });
    let note = |message: String| Some(Line::Notice { message, count: 1 });
    match notice {
        Notice::ForeignGrandmaster { port, identity } => {
            warn(format!("grandmaster {identity} on {} is not in the roster", name_of(*port)))
        }
        Notice::WaitingForForeign { port } => warn(format!(
            "not serving on {}, where devices may depend on a foreign grandmaster: stop that one, or set grandmaster.take-over=true",
            name_of(*port)
        )),
        Notice::OtherDomain { port, domain } => warn(format!(
            "a grandmaster on {} is in domain {domain}: see ptp.domain and ptp.profile",
            name_of(*port)
        )),
        Notice::NoAddress(name) => {
            warn(format!("{name} has no address on the second network: add it under [addresses]"))
        }
        Notice::UnsignedSwitch { port } => warn(format!(
            "the time on {} has passed a switch that does not sign: security.unsigned-hops=allow would permit that, in an inline mode",
            name_of(*port)
        )),
        Notice::OverMaxGuarantee { guarantee, largest } => warn(format!(
            "the guarantee comes to {guarantee}, over security.max-guarantee; {largest} costs the most"
        )),
        Notice::MasterSilent { port, address, .. } => {
            warn(format!("the master {address} gives no time on {}", name_of(*port)))
        }
        Notice::ClockJumped => warn("something else has moved the clock".into()),
        Notice::PulseUnnamed => {
            warn("the system clock cannot name the seconds of the pulses".into())
        }
        Notice::DoubtfulUtcOffset { announced, used } if announced == used => warn(format!(
            "the master says that its UTC offset of {announced} s is valid, so it is used, but our leap table rules it out"
        )),
        Notice::DoubtfulUtcOffset { announced, used } => warn(format!(
            "the master's UTC offset of {announced} s is wrong and not marked valid, so {used} s is used"
        )),
        Notice::NewTimescale => note("serving a new timescale".into()),
        Notice::SessionRenewed => note("renewed the session key".into()),
        Notice::Neighbour { port, name } => {
            note(format!("{name} authenticated on {}", name_of(*port)))
        }
        Notice::SessionConfirmed(name) => note(format!("a session of {name} answered our probe")),
        Notice::NewerRoster(version) => {
            note(format!("the grandmaster has roster version {version}, which is newer than ours"))
        }
        Notice::NoTimestamp { port } => {
            note(format!("skipped a message that came without a timestamp on {}", name_of(*port)))
        }
        _ => None,
    }
}
