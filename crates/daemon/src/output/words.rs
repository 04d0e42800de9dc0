//! A line as a sentence for people.

use std::fmt;

use vouchtime_auth::files::printable;
use vouchtime_clock::Notice;
use vouchtime_wire::Span;

use super::{CrossCheck, Line};
use crate::config::Mode;

impl fmt::Display for CrossCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [offset, bound] = [self.offset_ns, self.bound_ns].map(Span::nanos);
        let verdict = if self.agrees { "within" } else { "OUTSIDE" };
        write!(f, "{offset} from {}, {verdict} {bound}", printable(&self.server))
    }
}

pub(super) fn describe(notice: &Notice, port_name: impl Fn(usize) -> String) -> Option<String> {
    Some(match notice {
        Notice::NewTimescale => "serving a new timescale".into(),
        Notice::ForeignGrandmaster { port, identity } => {
            format!("grandmaster {identity} on {} is not in the roster", port_name(*port))
        }
        Notice::WaitingForForeign { port } => format!(
            "not serving on {}, where devices may depend on a foreign grandmaster: stop that one, or set grandmaster.take-over=true",
            port_name(*port)
        ),
        Notice::OtherDomain { port, domain } => format!(
            "a grandmaster on {} is in domain {domain}: see ptp.domain and ptp.profile",
            port_name(*port)
        ),
        Notice::NoAddress(name) => {
            format!("{name} has no address on the second network: add it under [addresses]")
        }
        Notice::UnsignedSwitch { port } => format!(
            "the time on {} has passed a switch that does not sign: security.unsigned-hops=allow would permit that, in an inline mode",
            port_name(*port)
        ),
        Notice::ClockJumped => "something else has moved the clock".into(),
        Notice::PulseUnnamed => "the system clock cannot name the seconds of the pulses".into(),
        Notice::SessionRenewed => "renewed the session key".into(),
        Notice::Neighbour { port, name } => format!("{name} authenticated on {}", port_name(*port)),
        Notice::SessionConfirmed(name) => format!("a session of {name} answered our probe"),
        Notice::NewerRoster(version) => {
            format!("the grandmaster has roster version {version}, which is newer than ours")
        }
        Notice::NoTimestamp { port } => {
            format!("skipped a message that came without a timestamp on {}", port_name(*port))
        }
        _ => return None,
    })
}

fn write_bounds(
    f: &mut fmt::Formatter<'_>,
    outsider: Option<i64>,
    insider: Option<i64>,
) -> fmt::Result {
    let Some((outsider, insider)) = outsider.zip(insider) else { return Ok(()) };
    write!(f, ", within {} ({} against insiders)", Span::nanos(outsider), Span::nanos(insider))
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times =
            |count: &u64| if *count > 1 { format!(" ({count} times)") } else { String::new() };
        match self {
            Self::Started { name, role, ports, mode, policy, steer } => {
                write!(f, "{role} {name} on {}: mode {mode}", printable(&ports.join(", ")))?;
                if *mode != Mode::Off {
                    write!(f, ", policy {policy}")?;
                }
                write!(f, ", steering {steer}")
            }
            Self::Confined { capabilities, landlock } => {
                let files = if *landlock {
                    "only its own files"
                } else {
                    "all files, since this kernel has no Landlock"
                };
                let kept = if capabilities.is_empty() {
                    "no capability".into()
                } else {
                    capabilities.join(", ")
                };
                write!(f, "keeps {}, and access to {files}", printable(&kept))
            }
            Self::Enrolled { roster_version, key_generation } => {
                write!(
                    f,
                    "now has roster version {roster_version}, and signs with key {key_generation}"
                )
            }
            Self::Alarm { active: true, alarm } => {
                write!(
                    f,
                    "ALARM {alarm}. {} {}",
                    printable(&alarm.message),
                    printable(&alarm.remedy)
                )
            }
            Self::Alarm { active: false, alarm } => {
                write!(f, "cleared {alarm}, after {} s{}", alarm.age_ms / 1000, times(&alarm.count))
            }
            Self::Sample(sample) => {
                write!(
                    f,
                    "offset {} from {}, ",
                    Span::nanos(sample.offset_ns),
                    sample.grandmaster
                )?;
                match (sample.verified, sample.hops) {
                    (false, _) => f.write_str("NOT VERIFIED")?,
                    (true, 1) => f.write_str("verified over 1 hop")?,
                    (true, hops) => write!(f, "verified over {hops} hops")?,
                }
                match sample.unvouched_ns.zip(sample.insider_bound_ns) {
                    Some((share, bound)) => write!(
                        f,
                        ", within {} by probes alone; unsigned switches added {}",
                        Span::nanos(bound),
                        Span::nanos(share)
                    ),
                    None => write_bounds(f, sample.bound_ns, sample.insider_bound_ns),
                }
            }
            Self::CrossCheck(check) => write!(f, "cross-check: {check}"),
            Self::Rejected { reason, blame, port, count } => {
                write!(
                    f,
                    "refused on {}: {reason}{}, blame: {}. {}",
                    printable(port),
                    times(count),
                    printable(blame),
                    reason.meaning()
                )
            }
            Self::State { state, bound_ns, insider_bound_ns, .. } => {
                write!(f, "{state}")?;
                write_bounds(f, *bound_ns, *insider_bound_ns)
            }
            Self::Port { port, state } => write!(f, "port {} is {state}", printable(port)),
            Self::Timestamps { port, timestamps, phc } => {
                write!(f, "port {} has {} timestamps", printable(port), printable(timestamps))?;
                phc.map_or(Ok(()), |phc| write!(f, " from /dev/ptp{phc}"))
            }
            Self::Quality {
                clock_class,
                source_error_ns,
                utc_offset,
                utc_offset_valid,
                leap,
                ..
            } => {
                write!(f, "class {clock_class}, ")?;
                match source_error_ns {
                    Some(error) => write!(f, "within {} of its reference", Span::nanos(*error))?,
                    None => f.write_str("free-running, with no traceable source")?,
                }
                write!(
                    f,
                    "; UTC offset {utc_offset} s{}",
                    if *utc_offset_valid { "" } else { " (assumed)" }
                )?;
                if *leap == 0 { Ok(()) } else { write!(f, ", and {leap:+} s at midnight") }
            }
            Self::Step { by_ns } => write!(f, "stepped the clock by {}", Span::nanos(*by_ns)),
            Self::Notice { message, count } => write!(f, "{}{}", printable(message), times(count)),
            Self::Warning { message, count } => {
                write!(f, "warning: {}{}", printable(message), times(count))
            }
            Self::Clock { host_ns, clock_ns } => {
                write!(f, "the virtual clock read {clock_ns} ns at host time {host_ns} ns")
            }
            Self::Stopped => f.write_str("stopped"),
        }
    }
}
