//! Frames between the ports and the core. On the way in, each timestamp becomes a reading of the
//! node's clock, if it can be believed. On the way out, event messages take turns at their NIC.

use std::collections::BTreeMap;
use std::time::Instant;

use vouchtime_auth::Role;
use vouchtime_clock::Outgoing;
use vouchtime_linux::{Moment, Timing, Unusable};
use vouchtime_wire::{Packet, Reading};

use super::timekeeper::Timekeeper;
use crate::alarm::{Alarm, Condition};
use crate::header::{FOLLOW_UP, Header, SYNC};
use crate::monitor::Monitor;
use crate::output::{Line, Output};
use crate::port::{Direction, Flaw, Opening, Port, Queue, Sending, Unsent, count};

/// An event message that waits for its NIC.
pub(super) struct Waiting {
    opening: Opening,
    message: Outgoing,
    sending: Sending,
}

/// The event messages of each NIC, by the number of its clock.
pub(super) type Queues = BTreeMap<u32, Queue<Waiting>>;

/// The parts of the driver that a frame touches, borrowed while it is dealt with.
pub(super) struct Frames<'a> {
    pub(super) ports: &'a mut [Port],
    pub(super) queues: &'a mut Queues,
    pub(super) time: &'a mut Timekeeper,
    pub(super) monitor: &'a mut Monitor,
    pub(super) output: &'a mut Output,
}

impl Frames<'_> {
    /// Hands a frame to the node, and returns whether it has shown a good ticket.
    pub(super) fn received(&mut self, index: usize, packet: Packet<'_>, timing: Timing) -> bool {
        let port = &mut self.ports[index];
        count(&mut port.counts.received, packet.payload);
        let header = Header::of(packet.payload);
        let is_stamped = header.is_some_and(|own| own.needs_timestamp(port.is_version_2_0_only()));
        let moment = match (header.map(|header| header.kind), port.plan().role) {
            (Some(SYNC), Role::TransparentClock) => Moment::Urgent,
            (Some(SYNC), _) => Moment::Quiet,
            _ => Moment::Ordinary,
        };
        let received = match timing {
            Timing::Host(host) if !is_stamped => Some(self.time.clock.read().at(host)),
            _ if !is_stamped => None,
            Timing::Missing if !port.is_superseded() => {
                self.ports[index].count(Direction::Receive, Some(Flaw::Missing));
                None
            }
            // Otherwise the message is as good as lost, and nothing is wrong with the port.
            _ => match self.reading(index, Direction::Receive, timing, moment) {
                None => return false,
                reading => reading,
            },
        };
        self.time.tell(|node, now| node.handle_packet(now, index, packet, received));
        self.time.node.was_ticketed()
    }

    /// Hands a transmit timestamp to the node.
    pub(super) fn sent(&mut self, index: usize, sending: Sending, timing: Timing) {
        let Sending { mut token, is_sync, serial } = sending;
        let queue = self.ports[index].stamping_clock().and_then(|phc| self.queues.get_mut(&phc));
        queue.zip(serial).into_iter().for_each(|(queue, serial)| queue.landed(serial));
        self.send_waiting();
        let has_sync = |queue: &Queue<Waiting>| queue.waiting().any(|own| own.sending.is_sync);
        let is_last_sync = is_sync && !self.queues.values().any(has_sync);
        let moment = if is_last_sync { Moment::Quiet } else { Moment::Ordinary };
        if let (Timing::Hardware(stamp), true) = (timing, self.ports[index].overwrites()) {
            token.overwritten_with(stamp.time);
        }
        if let Some(sent) = self.reading(index, Direction::Transmit, timing, moment) {
            self.time.tell(|node, now| node.handle_tx_timestamp(now, token, sent));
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
            (Timing::Host(host), _) => Ok(self.time.clock.read().at(host)),
            (Timing::Hardware(stamp), Some(phc)) if !port.is_superseded() => {
                self.time.clock.get().of_hardware(phc, stamp, port.plan().hardware_error, moment)
            }
            _ => Err(Unusable::Overtaken),
        };
        match reading {
            Ok(_) => port.count(direction, None),
            Err(Unusable::Foreign) => {
                port.count(direction, Some(Flaw::Foreign));
                let name = &port.plan().label;
                let message =
                    format!("skipped a message whose timestamp is not from the clock of {name}");
                self.output.report(Line::Notice { message, count: 1 });
            }
            Err(_) => {}
        }
        reading.ok()
    }

    /// Sends a frame, or has it wait if it needs a hardware timestamp.
    pub(super) fn transmit(&mut self, mut message: Outgoing) {
        let (port, header) = (message.port, Header::of(&message.payload));
        let is_sync = header.is_some_and(|header| header.kind == SYNC);
        let sending = message.token.take().map(|token| Sending { token, is_sync, serial: None });
        match (sending, self.ports[port].stamping_clock()) {
            (Some(sending), Some(phc)) => {
                // What strangers have caused waits behind all else.
                let rank =
                    header.map_or(0x7f, Header::rank) | u8::from(message.is_for_stranger()) << 7;
                let waiting = Waiting { opening: self.ports[port].opening(), message, sending };
                self.queues.entry(phc).or_default().push(waiting, rank, Instant::now());
                self.send_waiting();
            }
            (sending, _) => drop(self.send(&message, sending)),
        }
    }

    /// Sends each NIC's next event message, if its turn has come.
    pub(super) fn send_waiting(&mut self) {
        let next =
            |(phc, queue): (&u32, &mut Queue<Waiting>)| Some((*phc, queue.pop(Instant::now())?));
        while let Some((phc, (serial, waiting))) = self.queues.iter_mut().find_map(next) {
            let Waiting { opening, message, mut sending } = waiting;
            let port = &self.ports[opening.0];
            let is_current = port.opening() == opening && port.stamping_clock().is_some();
            sending.serial = Some(serial);
            if !(is_current && self.send(&message, Some(sending))) {
                self.queues.entry(phc).or_default().landed(serial);
            }
        }
    }

    /// Forgets the queues of NICs that have no open port, and says what the others have given up.
    pub(super) fn review_queues(&mut self) {
        self.queues
            .retain(|phc, _| self.ports.iter().any(|port| port.stamping_clock() == Some(*phc)));
        for (phc, queue) in self.queues.iter_mut() {
            let count = queue.take_dropped();
            if count > 0 {
                let message = format!(
                    "dropped an event message that the NIC of /dev/ptp{phc} had no time to stamp"
                );
                self.output.report(Line::Notice { message, count });
            }
        }
    }

    /// Returns whether it has left.
    fn send(&mut self, message: &Outgoing, sending: Option<Sending>) -> bool {
        let (port, header) = (message.port, Header::of(&message.payload));
        let unsent = match self.ports[port].send(message.packet(), sending) {
            Ok(stamped) => {
                if let Some(header) = header.filter(|header| header.kind == FOLLOW_UP) {
                    self.monitor.sent_follow_up(header);
                }
                let has_left = self.ports[port].has_left();
                stamped.into_iter().for_each(|(sending, timing)| self.sent(port, sending, timing));
                return has_left;
            }
            Err(unsent) => unsent,
        };
        let name = &self.ports[port].plan().label;
        match unsent {
            Unsent::Closed => {}
            Unsent::TooLong { mtu } => {
                let length = message.payload.len();
                let message = format!("A message of {length} bytes does not fit its MTU of {mtu}.");
                self.monitor.happened(Alarm::new(Condition::Mtu, name, message));
            }
            Unsent::Failed { error, has_lasted } => {
                self.output.warn(format!("cannot send on {name}: {error}"));
                let alarm = || {
                    Alarm::new(
                        Condition::CannotSend,
                        name,
                        format!("Frames do not leave: {error}."),
                    )
                };
                has_lasted.then(|| self.monitor.happened(alarm()));
            }
        }
        false
    }
}
