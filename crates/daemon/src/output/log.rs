//! The log, which is for people: each line as a sentence, and fewer lines than the JSON has.

use std::fmt;
use std::time::{Duration, Instant};

use vouchtime_clock::State;
use vouchtime_files::printable;
use vouchtime_service::output::{self, times};
use vouchtime_wire::Span;

use super::line::{CrossCheck, Line, Sample, Standing};
use crate::program::Program;
use crate::schema::values::Mode;

/// The log shows one sample in this time.
const SAMPLE_SPACING: Duration = Duration::from_millis(950);
/// It shows a state that has not changed this often.
const STATE_SPACING: Duration = Duration::from_secs(60);

pub(crate) type Output = output::Output<Line>;

impl output::Line for Line {
    fn warning(message: String, count: u64) -> Self {
        Self::Warning { message, count }
    }

    fn count_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Rejected { count, .. }
            | Self::Notice { count, .. }
            | Self::Warning { count, .. } => Some(count),
            _ => None,
        }
    }
}

/// Thins out the lines that come with every Sync.
#[derive(Default)]
pub(crate) struct LogFilter {
    last_sample: Option<Instant>,
    last_state: Option<(State, Instant)>,
}

impl LogFilter {
    /// Whether the log is to show `line`.
    pub(crate) fn admits(&mut self, line: &Line, now: Instant) -> bool {
        match *line {
            // The log has its alarm instead.
            Line::Rejected { .. } => return false,
            Line::Sample(_) => match self.last_sample {
                Some(last) if now - last < SAMPLE_SPACING => return false,
                _ => self.last_sample = Some(now),
            },
            Line::State { state, .. } | Line::Standing(Standing { state, .. }) => {
                match self.last_state {
                    Some((last, at)) if last == state && now - at < STATE_SPACING => return false,
                    _ => self.last_state = Some((state, now)),
                }
            }
            _ => {}
        }
        true
    }
}

impl fmt::Display for CrossCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [offset, bound] = [self.offset_ns, self.bound_ns].map(Span::nanos);
        let verdict = if self.agrees { "within" } else { "OUTSIDE" };
        write!(f, "{offset} from {}, {verdict} {bound}", printable(&self.server))
    }
}

/// Parts of a line may come from the network, so the whole is made safe for a terminal.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&sentence(self)))
    }
}

fn sentence(line: &Line) -> String {
    match line {
        Line::Started { name, role, ports, mode, policy, steer } => sentence(&Line::Starting {
            name: name.clone(),
            role: Program::Clock(*role),
            ports: ports.clone(),
            mode: *mode,
            policy: *policy,
            steer: steer.clone(),
        }),
        Line::Starting { name, role, ports, mode, policy, steer } => {
            let policy = if *mode == Mode::Off { "".into() } else { format!(", policy {policy}") };
            format!("{role} {name} on {}: mode {mode}{policy}, steering {steer}", ports.join(", "))
        }
        Line::Confined { capabilities, landlock } => {
            let kept =
                if capabilities.is_empty() { "no capability" } else { &capabilities.join(", ") };
            let files = if *landlock {
                "only its own files"
            } else {
                "all files, since this kernel has no Landlock"
            };
            format!("keeps {kept}, and access to {files}")
        }
        Line::Enrolled { roster_version, key_generation } => {
            format!("now has roster version {roster_version}, and signs with key {key_generation}")
        }
        Line::Reconfigured { applied, needs_restart } => {
            let list =
                |keys: &[String]| if keys.is_empty() { "nothing".into() } else { keys.join(", ") };
            format!(
                "read the configuration again; changed: {}; waiting for a restart: {}",
                list(applied),
                list(needs_restart)
            )
        }
        Line::Alarm { active: true, alarm } => {
            format!("ALARM {alarm}. {} {}", alarm.message, alarm.remedy)
        }
        Line::Alarm { active: false, alarm } => {
            format!("cleared {alarm}, after {} s{}", alarm.age_ms / 1000, times(alarm.count))
        }
        Line::Sample(sample) => measured(sample),
        Line::CrossCheck(check) => format!("cross-check: {check}"),
        Line::Rejected { reason, blame, port, count } => {
            let meaning = reason.meaning();
            format!("refused on {port}: {reason}{}, blame: {blame}. {meaning}", times(*count))
        }
        Line::State { state, bound_ns, insider_bound_ns, .. } => {
            format!("{state}{}", bounds(*bound_ns, *insider_bound_ns))
        }
        Line::Standing(Standing { state, guarantee, insider_bound_ns, .. }) => {
            format!("{state}{}", bounds(guarantee.guarantee_ns, *insider_bound_ns))
        }
        Line::Port { port, state } => format!("port {port} is {state}"),
        Line::Timestamps { port, timestamps, phc } => {
            let clock = phc.map(|phc| format!(" from /dev/ptp{phc}")).unwrap_or_default();
            format!("port {port} has {timestamps} timestamps{clock}")
        }
        Line::Quality {
            clock_class, source_error_ns, utc_offset, utc_offset_valid, leap, ..
        } => {
            let source = match source_error_ns {
                Some(error) => format!("within {} of its reference", Span::nanos(*error)),
                None => "free-running, with no traceable source".into(),
            };
            let doubt = if *utc_offset_valid { "" } else { " (assumed)" };
            let leap = if *leap == 0 { "".into() } else { format!(", and {leap:+} s at midnight") };
            format!("class {clock_class}, {source}; UTC offset {utc_offset} s{doubt}{leap}")
        }
        Line::Step { by_ns } => format!("stepped the clock by {}", Span::nanos(*by_ns)),
        Line::Notice { message, count } => format!("{message}{}", times(*count)),
        Line::Warning { message, count } => format!("warning: {message}{}", times(*count)),
        Line::Clock { host_ns, clock_ns } => {
            format!("the virtual clock read {clock_ns} ns at host time {host_ns} ns")
        }
        Line::Stopped => "stopped".into(),
    }
}

fn measured(sample: &Sample) -> String {
    let verdict = match (sample.verified, sample.hops) {
        (false, _) => "NOT VERIFIED".into(),
        (true, 1) => "verified over 1 hop".into(),
        (true, hops) => format!("verified over {hops} hops"),
    };
    let bounds = match [sample.unvouched_ns, sample.insider_bound_ns].map(|ns| ns.map(Span::nanos))
    {
        [Some(share), Some(bound)] => {
            format!(", within {bound} by probes alone; unsigned switches added {share}")
        }
        _ => bounds(sample.guarantee.guarantee_ns.or(sample.bound_ns), sample.insider_bound_ns),
    };
    let offset = Span::nanos(sample.offset_ns);
    format!("offset {offset} from {}, {verdict}{bounds}", sample.grandmaster)
}

fn bounds(outsider: Option<i64>, insider: Option<i64>) -> String {
    let Some((outsider, insider)) = outsider.zip(insider) else { return String::new() };
    format!(", within {} ({} against insiders)", Span::nanos(outsider), Span::nanos(insider))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_shows_a_state_when_it_changes_and_else_once_a_minute() {
        let mut filter = LogFilter::default();
        let start = Instant::now();
        let mut admits = |state, secs| {
            let line =
                Line::State { state, grandmaster: None, bound_ns: None, insider_bound_ns: None };
            filter.admits(&line, start + Duration::from_secs(secs))
        };
        assert!(admits(State::Locking, 0));
        assert!(admits(State::Locked, 1));
        assert!(!admits(State::Locked, 60));
        assert!(admits(State::Locked, 61));
    }

    #[test]
    fn no_line_of_the_log_can_act_on_a_terminal() {
        let line = Line::Warning { message: "a\x1b[2J\nb".into(), count: 2 };
        assert_eq!(line.to_string(), r"warning: a\u{1b}[2J\nb (2 times)");
    }
}
