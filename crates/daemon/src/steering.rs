//! What a daemon may do to its host's clocks, given `clock.steer` and what else runs there. Two
//! programs that steer one clock ruin each other's time, so by default ours gives way.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use vouchtime_auth::Role;
use vouchtime_clock::{Event, Node, State};
use vouchtime_linux::process::{self, SteeringClaim};
use vouchtime_linux::{Clock, Reach, feed_chrony, set_tai_offset};

use crate::config::Config;
use crate::host::setcap;
use crate::schema::values::Steer;

/// What the daemon may do for now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Permit {
    pub(crate) reach: Reach,
    feeds_chrony: bool,
    /// Why it is less than was asked for, or may go wrong.
    pub(crate) warning: Option<String>,
}

/// What decides a [`Permit`].
struct Host {
    /// Why the daemon may not set the time, if it may not.
    lack: Option<String>,
    rival: Option<&'static str>,
    has_chrony_socket: bool,
}

#[derive(Default)]
pub(crate) struct Steering {
    choice: Steer,
    chrony_socket: PathBuf,
    claim: Option<SteeringClaim>,
    /// A grandmaster steers nothing, but tells the kernel the TAI offset.
    sets_tai: bool,
    wants_hardware: bool,
    permit: Permit,
    /// Why the last sample did not reach chronyd.
    feed_failure: Option<String>,
    /// What to say if it may not set the time.
    lack: String,
}

impl Steering {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let (role, asked, chrony_socket) =
            (config.role(), config.file.clock.steer, config.chrony_socket());
        let remedy = setcap(config.program());
        let lack =
            format!("steering the system clock needs the capability CAP_SYS_TIME: run `{remedy}`");
        let choice =
            if role == Role::Slave || asked == Steer::Virtual { asked } else { Steer::None };
        ensure!(
            choice != Steer::System || process::may_set_time(),
            "{lack}, or measure only with `--set clock.steer=none`"
        );
        let is_real = matches!(asked, Steer::Auto | Steer::System | Steer::Phc);
        let sets_tai = role == Role::Grandmaster
            && !config.is_downstream()
            && is_real
            && process::may_set_time();
        // The first half of a boundary clock steers the PHCs of the second too.
        let wanted = if config.is_downstream() { asked } else { choice };
        let wants_hardware =
            wanted == Steer::Phc || wanted == Steer::Auto && process::may_set_time();
        Ok(Self { choice, chrony_socket, lack, sets_tai, wants_hardware, ..Self::default() })
    }

    /// Whether it may come to steer a PHC.
    pub(crate) fn wants_hardware(&self) -> bool {
        self.wants_hardware
    }

    /// Looks at the host, and returns the permit if that has changed. Another time daemon may start
    /// or stop at any time, so ask again and again.
    pub(crate) fn review(&mut self) -> Option<Permit> {
        Some(self.look()).filter(|permit| *permit != self.permit)
    }

    /// Puts a new permit in force.
    pub(crate) fn adopt(&mut self, permit: Permit) {
        self.permit = permit;
    }

    fn look(&mut self) -> Permit {
        if matches!(self.choice, Steer::None | Steer::Virtual | Steer::Chrony) {
            return Permit { feeds_chrony: self.choice == Steer::Chrony, ..Permit::default() };
        }
        let may_set_time = process::may_set_time();
        let mut rival = process::rival_time_daemon();
        if may_set_time && self.claim.is_none() {
            self.claim = SteeringClaim::take();
            rival = rival.or(self.claim.is_none().then_some("another vouchtime-slave"));
        }
        let has_chrony_socket = self.chrony_socket.exists();
        permit(
            self.choice,
            &Host { lack: (!may_set_time).then(|| self.lack.clone()), rival, has_chrony_socket },
        )
    }

    /// What the permit comes to, as a value of `clock.steer`.
    pub(crate) fn name(&self, clock: &Clock) -> Steer {
        match self.permit.reach {
            _ if self.choice == Steer::Virtual => Steer::Virtual,
            _ if self.permit.feeds_chrony => Steer::Chrony,
            Reach { hardware: true, system } if clock.leader().is_some() || !system => Steer::Phc,
            Reach { system: true, .. } => Steer::System,
            _ => Steer::None,
        }
    }

    /// Why the clock is not steered as asked, if it is not.
    pub(crate) fn problem(&self) -> Option<String> {
        let feed_failure = self.feed_failure.clone().filter(|_| self.permit.feeds_chrony);
        self.permit.warning.clone().or(feed_failure)
    }

    /// Passes on what the host needs of an event: the TAI offset to the kernel, a sample to
    /// chronyd.
    pub(crate) fn pass_on(&mut self, event: &Event, node: &Node) -> Result<()> {
        let is_locked = |at| node.status(at).is_some_and(|status| status.state == State::Locked);
        match event {
            Event::Quality(quality) if self.sets_tai && quality.utc.is_valid => {
                set_tai_offset(quality.utc.offset).context("cannot set the TAI offset")?;
            }
            Event::Sample(sample) if self.permit.feeds_chrony && is_locked(sample.received) => {
                let leap = sample.utc.at(sample.master).leap;
                let fed =
                    feed_chrony(&self.chrony_socket, sample.received.wall, sample.offset, leap);
                let socket = self.chrony_socket.display();
                self.feed_failure = fed.err().map(|error| {
                    format!("cannot feed chronyd ({error}): its configuration needs `refclock SOCK {socket}`, and this user must be able to write there")
                });
            }
            _ => {}
        }
        Ok(())
    }
}

fn permit(choice: Steer, host: &Host) -> Permit {
    let obstacle = match host.rival {
        Some("chronyd") => Some("chronyd is running: stop it, or see clock.steer=chrony".into()),
        Some(rival) => Some(format!("{rival} is running: stop it, or set clock.steer=system")),
        None => host.lack.clone(),
    };
    let with = |system, hardware, warning| Permit {
        reach: Reach { system, hardware },
        feeds_chrony: false,
        warning,
    };
    match (choice, obstacle) {
        (Steer::System, _) => {
            let warning = |rival| format!("{rival} may be steering the system clock too");
            with(true, false, host.rival.map(warning))
        }
        (_, None) => with(true, true, None),
        (Steer::Phc, Some(why)) => {
            with(false, true, Some(format!("only the PHC is steered, because {why}")))
        }
        _ if host.rival == Some("chronyd") && host.has_chrony_socket => {
            Permit { feeds_chrony: true, ..Permit::default() }
        }
        (_, Some(why)) => {
            with(false, false, Some(format!("the clock is only measured, because {why}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_explicit_choice_touches_a_clock_beside_another_daemon() {
        let decide = |choice, rival, has_chrony_socket| {
            let permit = permit(choice, &Host { lack: None, rival, has_chrony_socket });
            (
                permit.reach.system,
                permit.reach.hardware,
                permit.feeds_chrony,
                permit.warning.is_some(),
            )
        };
        assert_eq!(decide(Steer::Auto, None, true), (true, true, false, false));
        assert_eq!(decide(Steer::Auto, Some("phc2sys"), true), (false, false, false, true));
        assert_eq!(decide(Steer::Auto, Some("chronyd"), false), (false, false, false, true));
        assert_eq!(decide(Steer::Auto, Some("chronyd"), true), (false, false, true, false));
        assert_eq!(decide(Steer::Phc, Some("chronyd"), true), (false, true, false, true));
        assert_eq!(decide(Steer::System, Some("chronyd"), true), (true, false, false, true));
    }
}
