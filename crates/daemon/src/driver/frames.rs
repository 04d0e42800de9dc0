//! The driver's part in frames: their timestamps on the way in, and their turns on the way out.

use std::time::Instant;

use vouchtime_auth::Role;
use vouchtime_clock::Transmit;
use vouchtime_linux::{Moment, Timing, Unusable};
use vouchtime_wire::{Frame, MessageType, Reading};

use super::Driver;
use crate::Line;
use crate::port::{Direction, Flaw, Input, Queue, Sending};

const SYNC: u8 = MessageType::Sync as u8;
const PDELAY_REQ: u8 = MessageType::PdelayReq as u8;
const PDELAY_RESP: u8 = MessageType::PdelayResp as u8;
const FOLLOW_UP: u8 = MessageType::FollowUp as u8;

/// An event message that waits for its NIC, with the opening of its port that it is for.
pub(super) struct Waiting {
    port: (usize, u32),
    frame: Vec<u8>,
    sending: Sending,
}

/// A PTP frame's header, without the cost of decoding it.
fn header(frame: &[u8]) -> Option<&[u8; 34]> {
    Frame::decode(frame).ok()?.payload.first_chunk()
}

/// A PTP frame's messageType and logMessageInterval.
pub(crate) fn type_and_interval(frame: &[u8]) -> Option<(u8, i8)> {
    header(frame).map(|header| (header[0] & 0x0f, header[33] as i8))
}

impl Driver<'_> {
    pub(super) fn input(&mut self, (index, opening): (usize, u32), input: Input) {
        let port = &self.ports[index];
        match input {
            _ if opening != port.opening => {}
            Input::Frame(frame, timing) => {
                self.received(index, &frame, timing);
                self.oversight
                    .evidence
                    .iter_mut()
                    .for_each(|evidence| evidence.frame(index, &frame));
            }
            Input::Sent(sending, timing) => self.sent(index, sending, timing),
            Input::Error(error) => {
                self.output.warn(format!("cannot receive on {}: {error}", port.plan.label))
            }
        }
    }

    fn received(&mut self, index: usize, frame: &[u8], timing: Timing) {
        let port = &self.ports[index];
        let [kind, version] =
            header(frame).map_or([u8::MAX; 2], |header| [header[0] & 0x0f, header[1]]);
        // The node names the cause if it is the version, so that is not held against the port.
        let is_known = version == 2 || version & 0x0f == 2 && !port.is_version_2_0_only();
        let is_stamped = kind <= PDELAY_RESP && is_known;
        let moment = match (kind, port.plan.role) {
            (SYNC, Role::TransparentClock) => Moment::Urgent,
            (SYNC, _) => Moment::Quiet,
            _ => Moment::Ordinary,
        };
        let received = match timing {
            Timing::Host(host) if !is_stamped => Some(self.clock.at(host)),
            _ if !is_stamped => None,
            Timing::Missing if !port.is_superseded() => {
                self.ports[index].count(Direction::Receive, Some(Flaw::Missing));
                None
            }
            // Otherwise the message is as good as lost, and nothing is wrong with the port.
            _ => match self.reading(index, Direction::Receive, timing, moment) {
                None => return,
                reading => reading,
            },
        };
        let now = self.now();
        self.node.handle_frame(now, index, frame, received);
    }

    fn sent(
        &mut self,
        index: usize,
        Sending { mut token, is_sync, serial }: Sending,
        timing: Timing,
    ) {
        let queue = self.ports[index].stamping_clock().and_then(|phc| self.queues.get_mut(&phc));
        queue.zip(serial).into_iter().for_each(|(queue, serial)| queue.landed(serial));
        self.send_waiting();
        let has_sync = |queue: &Queue<Waiting>| queue.waiting().any(|own| own.sending.is_sync);
        let moment = if is_sync && !self.queues.values().any(has_sync) {
            Moment::Quiet
        } else {
            Moment::Ordinary
        };
        if let (Timing::Hardware(stamp), true) = (timing, self.ports[index].overwrites()) {
            token.overwritten_with(stamp.time);
        }
        if let Some(sent) = self.reading(index, Direction::Transmit, timing, moment) {
            let now = self.now();
            self.node.handle_tx_timestamp(now, token, sent);
        }
    }

    /// An event message's timestamp on the node's clock, if it can be believed.
    fn reading(
        &mut self,
        index: usize,
        direction: Direction,
        timing: Timing,
        moment: Moment,
    ) -> Option<Reading> {
        let port = &mut self.ports[index];
        let reading = match (timing, port.stamping_clock()) {
            (Timing::Host(host), _) => Ok(self.clock.at(host)),
            (Timing::Hardware(stamp), Some(phc)) if !port.is_superseded() => {
                self.clock.of_hardware(phc, stamp, port.plan.hardware_error, moment)
            }
            _ => Err(Unusable::Overtaken),
        };
        match reading {
            Ok(_) => port.count(direction, None),
            Err(Unusable::Foreign) => {
                port.count(direction, Some(Flaw::Foreign));
                let message = format!(
                    "skipped a message whose timestamp is not from the clock of {}",
                    port.plan.label
                );
                self.output.report(Line::Notice { message, count: 1 });
            }
            Err(_) => {}
        }
        reading.ok()
    }

    /// Sends a frame, or has it wait if it needs a hardware timestamp.
    pub(super) fn transmit(&mut self, Transmit { port, frame, token }: Transmit) {
        let kind = type_and_interval(&frame);
        if let Some((FOLLOW_UP, log_interval)) = kind {
            self.oversight.monitor.sent_follow_up(log_interval);
        }
        let is_sync = matches!(kind, Some((SYNC, _)));
        match (
            token.map(|token| Sending { token, is_sync, serial: None }),
            self.ports[port].stamping_clock(),
        ) {
            (Some(sending), Some(phc)) => {
                let waiting = Waiting { port: (port, self.ports[port].opening), frame, sending };
                // Our own requests are few, and no flood of what others send may hold them up.
                let rank = match kind {
                    Some((PDELAY_REQ, _)) => 0,
                    Some((SYNC, _)) => 1,
                    _ => 2,
                };
                self.queues.entry(phc).or_default().push(waiting, rank, Instant::now());
                self.send_waiting();
            }
            (sending, _) => drop(self.send(port, &frame, sending)),
        }
    }

    /// Sends each NIC's next event message, if its turn has come.
    pub(super) fn send_waiting(&mut self) {
        let next =
            |(phc, queue): (&u32, &mut Queue<Waiting>)| Some((*phc, queue.pop(Instant::now())?));
        while let Some((phc, (serial, waiting))) = self.queues.iter_mut().find_map(next) {
            let Waiting { port: (port, opening), frame, sending } = waiting;
            let is_current =
                self.ports[port].opening == opening && self.ports[port].stamping_clock().is_some();
            if !(is_current
                && self.send(port, &frame, Some(Sending { serial: Some(serial), ..sending })))
            {
                self.queues.entry(phc).or_default().landed(serial);
            }
        }
    }

    /// Forgets the queues of NICs that have no open port, and says what the others have given up.
    pub(super) fn review_queues(&mut self) {
        self.queues
            .retain(|phc, _| self.ports.iter().any(|port| port.stamping_clock() == Some(*phc)));
        for (phc, queue) in &mut self.queues {
            let message = format!(
                "dropped an event message that the NIC of /dev/ptp{phc} had no time to stamp"
            );
            match queue.take_dropped() {
                0 => {}
                count => self.output.report(Line::Notice { message, count }),
            }
        }
    }

    /// Returns whether it has left.
    fn send(&mut self, port: usize, frame: &[u8], sending: Option<Sending>) -> bool {
        match self.ports[port].send(frame, sending) {
            Ok(stamped) => {
                stamped.into_iter().for_each(|(sending, timing)| self.sent(port, sending, timing));
                true
            }
            Err(error) => {
                self.output
                    .warn(format!("cannot send on {}: {error}", self.ports[port].plan.label));
                false
            }
        }
    }
}
