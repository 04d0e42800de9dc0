//! The state machine's face to its driver, and the sorting of frames by type and role.

use rand::rngs::ChaCha20Rng;
use vouchtime_auth::{Reason, Role};
use vouchtime_wire::{Body, DecodeError, Frame, Instant, Local, Message, Reading};

use crate::context::{Context, Purpose};
use crate::grandmaster::Grandmaster;
use crate::job::Outcome;
use crate::port::Port;
use crate::receive::{self, Complete, Directory};
use crate::refusal::Refusal;
use crate::slave::Slave;
use crate::transparent::TransparentClock;
use crate::{Credentials, Event, Job, JobDone, Notice, Settings, Status, Token, Transmit};

/// One PTP clock.
///
/// Feed it with the `handle_*` methods. After each, drain [`poll_transmit`](Self::poll_transmit),
/// [`poll_job`](Self::poll_job) and [`poll_event`](Self::poll_event), apply any adjustment, and set
/// one timer for [`poll_timeout`](Self::poll_timeout).
///
/// `now` must be read after the input came and before the output leaves: the bounds rest on that.
/// Ports are indices into [`Settings::ports`].
pub struct Node {
    cx: Context,
    ports: Vec<Port>,
    directory: Directory,
    duty: Duty,
}

enum Duty {
    Grandmaster(Box<Grandmaster>),
    Transparent(Box<TransparentClock>),
    Slave(Box<Slave>),
}

impl Node {
    /// Without `credentials` the node speaks plain PTP. Nonces and session keys come from `rng`, so
    /// outside a simulation it must be seeded from the system's random source.
    pub fn new(
        settings: Settings,
        credentials: Option<Credentials>,
        rng: ChaCha20Rng,
        now: Reading,
    ) -> Self {
        let mut cx = Context::new(settings, credentials, rng, now);
        let ports = (0..cx.settings.ports.len()).map(|index| Port::new(&mut cx, index)).collect();
        let duty = match cx.settings.role {
            Role::Grandmaster => Duty::Grandmaster(Grandmaster::new(&mut cx).into()),
            Role::TransparentClock => Duty::Transparent(TransparentClock::new(&cx).into()),
            Role::Slave => Duty::Slave(Slave::new(&cx).into()),
        };
        Self { cx, ports, directory: Directory::default(), duty }
    }

    /// Takes a frame, from its destination address on and with any VLAN tag.
    pub fn handle_frame(
        &mut self,
        now: Reading,
        port: usize,
        bytes: &[u8],
        received: Option<Reading>,
    ) {
        self.cx.now = now;
        let (Some(settings), Ok(frame)) = (self.cx.settings.ports.get(port), Frame::decode(bytes))
        else {
            return;
        };
        if !frame.destination.is_multicast() && frame.destination != settings.mac {
            return;
        }
        // Switches rewrite tags, so a signature, which binds the configured VLAN, overrules one.
        let own_vlan = self.cx.settings.vlan.map_or(0, |vlan| vlan.id);
        let is_other_vlan = frame.vlan.is_some_and(|vlan| vlan.id != 0 && vlan.id != own_vlan);
        let reported = self.cx.events.len();
        let result = self.sort(port, &frame, received, is_other_vlan);
        self.ports[port].passed(&mut self.cx, result);
        if is_other_vlan {
            self.cx.events.range_mut(reported..).for_each(blame_the_vlan);
        }
    }

    fn sort(
        &mut self,
        index: usize,
        frame: &Frame<'_>,
        received: Option<Reading>,
        is_other_vlan: bool,
    ) -> Result<(), Refusal> {
        let (cx, port) = (&mut self.cx, &mut self.ports[index]);
        let message = match (Message::decode(frame.payload), &mut self.duty) {
            (Ok(message), _) => message,
            (Err(DecodeError::PtpVersion(1)), Duty::Transparent(clock)) => {
                return clock.version_1(cx, port, frame);
            }
            (Err(DecodeError::PtpVersion(1)), _) => return Ok(()),
            (Err(error), _) => return Err(Reason::from(error).into()),
        };
        if (message.header.major_sdo_id, message.header.domain) != (0, cx.settings.domain) {
            let Duty::Transparent(clock) = &mut self.duty else { return Ok(()) };
            return clock.other_domain(cx, port, frame, message, received);
        }
        if message.header.source.clock == cx.identity {
            return Ok(());
        }
        if is_other_vlan
            && cx.accepts_plain()
            && !message.tlvs.iter().any(|tlv| cx.security.is_some() && tlv.is_record())
        {
            return Err(Reason::WrongVlan.into());
        }
        match message.body {
            Body::Announce(_) => self.announce(index, &message),
            Body::Sync(_) | Body::FollowUp(_) if matches!(self.duty, Duty::Grandmaster(_)) => {
                Ok(())
            }
            Body::Sync(_) => {
                let received = timestamp(cx, index, received)?;
                let admitted =
                    receive::sync(cx, &mut self.directory, port, frame.source, &message, received)
                        .ok_or(Refusal::Quiet)?;
                if let Duty::Transparent(clock) = &mut self.duty {
                    clock.sync(cx, port, &message, received, &admitted)?;
                }
                self.arrived(index, admitted.complete)
            }
            Body::FollowUp(_) => {
                let complete =
                    receive::follow_up(cx, &mut self.directory, port, frame.source, message);
                self.arrived(index, complete)
            }
            Body::PdelayReq(..) => {
                let received = timestamp(cx, index, received)?;
                port.answers.spend(cx.local())?;
                port.link.handle_request(cx, &message, received);
                Ok(())
            }
            Body::PdelayResp(body) | Body::PdelayRespFollowUp(body)
                if body.requester != cx.port_identity(index) =>
            {
                Ok(())
            }
            Body::PdelayResp(_) => {
                let received = timestamp(cx, index, received)?;
                port.link.handle_response(cx, &message, received)
            }
            Body::PdelayRespFollowUp(_) => {
                port.link.handle_follow_up(cx, &mut port.checks, &message)
            }
            // End-to-end delay means nothing on a peer-to-peer network.
            Body::DelayReq(_) | Body::DelayResp(_) => Ok(()),
            Body::Signaling(target) if target.clock == cx.identity => {
                // Hardware stamps only event messages; for a probe any later moment will do.
                let received = received.unwrap_or(cx.now);
                match (&self.duty, cx.security.clone()) {
                    (Duty::Grandmaster(grandmaster), _) => {
                        grandmaster.answer_probe(cx, port, &message, received)
                    }
                    (_, Some(security)) => {
                        self.directory.probe_reply(cx, &security, port, &message, received)
                    }
                    (_, None) => Ok(()),
                }
            }
            Body::Signaling(_) | Body::Management(_) => match &mut self.duty {
                Duty::Transparent(clock) if frame.destination.is_multicast() => {
                    clock.pass_by(cx, &self.directory, port, &message, is_other_vlan)
                }
                _ => Ok(()),
            },
        }
    }

    fn announce(&mut self, index: usize, message: &Message) -> Result<(), Refusal> {
        let (cx, port) = (&mut self.cx, &mut self.ports[index]);
        if let Duty::Grandmaster(_) = self.duty {
            return Ok(());
        }
        let checked = cx
            .security
            .clone()
            .map(|security| self.directory.announce(cx, &security, port, message));
        let is_first = checked.and_then(|result| port.passed(cx, result));
        match (&mut self.duty, is_first) {
            (Duty::Transparent(clock), Some(true)) => {
                return clock.announce(cx, port, message, true);
            }
            (Duty::Transparent(clock), None) if cx.accepts_plain() => {
                return clock.announce(cx, port, message, false);
            }
            // Even a verified one: its session may never answer a probe.
            (Duty::Slave(slave), _) if cx.accepts_plain() => slave.plain_announce(cx, message),
            _ => {}
        }
        Ok(())
    }

    fn arrived(&mut self, index: usize, complete: Option<Complete>) -> Result<(), Refusal> {
        let (cx, port) = (&mut self.cx, &mut self.ports[index]);
        match (&mut self.duty, complete) {
            (Duty::Transparent(clock), Some(complete)) => clock.arrived(cx, port, complete),
            (Duty::Slave(slave), Some(complete)) => {
                slave.arrived(cx, &self.directory, port, complete)
            }
            _ => Ok(()),
        }
    }

    /// Takes the transmit timestamp of the frame that left with `token`.
    pub fn handle_tx_timestamp(&mut self, now: Reading, token: Token, sent: Reading) {
        self.cx.now = now;
        let (cx, port) = (&mut self.cx, &mut self.ports[token.port]);
        match (token.purpose, &mut self.duty) {
            (Purpose::PdelayReq { sequence }, _) => {
                let result = port.link.request_sent(cx, sequence, sent);
                port.passed(cx, result);
            }
            (Purpose::PdelayResp(answer), _) => answer.finish(cx, port.index, sent),
            (Purpose::Sync(sync), Duty::Grandmaster(grandmaster)) => {
                grandmaster.sync_sent(cx, port.index, &sync, sent)
            }
            (Purpose::Transit { id }, Duty::Transparent(clock)) => {
                clock.sync_sent(cx, id, port.index, sent)
            }
            _ => {}
        }
    }

    /// Takes the result of a job. Every job must come back, or its port runs out of them.
    pub fn handle_job_done(&mut self, now: Reading, done: JobDone) {
        self.cx.now = now;
        self.cx.jobs.returned(&done);
        let (cx, port) = (&mut self.cx, &mut self.ports[done.port]);
        let result = match (done.outcome, &mut self.duty) {
            (Outcome::Signed(draft, Some(aggregate)), _) => {
                return draft.seal_and_send(cx, port.index, aggregate);
            }
            // The watchdog's check of the same aggregate names the sealer.
            (Outcome::Signed(_, None), _) => Ok(()),
            (Outcome::Verified(arrival, verdict), Duty::Slave(slave)) => {
                slave.verified(cx, &self.directory, port, &arrival, verdict)
            }
            (Outcome::Verified(_, verdict), _) => verdict.map(drop).map_err(Refusal::from),
        };
        port.passed(cx, result);
    }

    /// Does whatever is due. An early call is harmless.
    pub fn handle_timeout(&mut self, now: Reading) {
        self.cx.now = now;
        let cx = &mut self.cx;
        match &mut self.duty {
            Duty::Grandmaster(grandmaster) => grandmaster.handle_timeout(cx),
            Duty::Slave(slave) => slave.handle_timeout(cx, &self.directory),
            Duty::Transparent(_) => {}
        }
        self.directory.handle_timeout(cx);
        for port in &mut self.ports {
            let result = port.link.handle_timeout(cx);
            port.passed(cx, result);
            for _ in 0..port.pairing.expire(now.local) {
                port.report(cx, Reason::NoFollowUp);
            }
        }
    }

    /// Call last. It ends any slew, which would otherwise go on for ever.
    pub fn handle_stop(&mut self, now: Reading) {
        self.cx.now = now;
        if let Duty::Slave(slave) = &self.duty {
            slave.stop(&mut self.cx);
        }
    }

    /// The next frame to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.cx.transmits.pop_front()
    }

    /// The next job to run.
    pub fn poll_job(&mut self) -> Option<Job> {
        self.cx.jobs.next()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.cx.events.pop_front()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It may be in the past.
    pub fn poll_timeout(&self) -> Option<Instant<Local>> {
        let duty = match &self.duty {
            Duty::Grandmaster(grandmaster) => Some(grandmaster.deadline()),
            Duty::Slave(slave) => slave.deadline(),
            Duty::Transparent(_) => None,
        };
        let ports = self
            .ports
            .iter()
            .flat_map(|port| [Some(port.link.deadline()), port.pairing.deadline()]);
        ports.chain([duty, self.directory.deadline(self.cx.local())]).flatten().min()
    }

    /// How a slave stands at `now`. Other roles keep no time of their own to stand by.
    pub fn status(&self, now: Reading) -> Option<Status> {
        let Duty::Slave(slave) = &self.duty else { return None };
        Some(slave.status(&self.cx.settings, now))
    }
}

/// An event message is no use without its timestamp.
fn timestamp(cx: &mut Context, port: usize, received: Option<Reading>) -> Result<Reading, Refusal> {
    received.ok_or_else(|| {
        cx.notice(Notice::NoTimestamp { port });
        Refusal::Quiet
    })
}

/// A signature that fails on a frame from another VLAN most likely belongs to that VLAN.
fn blame_the_vlan(event: &mut Event) {
    if let Event::Rejected { rejection, .. } = event
        && matches!(rejection.reason, Reason::BadSession | Reason::BadPeerDelay | Reason::Unsigned)
    {
        rejection.reason = Reason::WrongVlan;
    }
}
