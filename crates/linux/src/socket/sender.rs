//! The sending half of a port.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::sync::Notify;
use vouchtime_wire::{Frame, Packet, Span};

use super::absent::Absent;
use super::packet::ADDRESSES_LEN;
use super::{HardwareStamp, SocketOptions, Stamp, Stamping, Timing, Transport, udp};
use crate::host::{Converter, Mark};
use crate::sys::{self, Destination};
use crate::{HostReading, Interface};

/// Sends that may wait for their timestamps at once. The oldest is given up first.
const MAX_OUTSTANDING: usize = 256;
/// A timestamp that has not come in this time is lost. Some PHYs take 100 ms.
const PATIENCE: Span = Span::millis(500);

/// Sends frames. A `T` leaves with one and returns with its timestamp.
#[derive(Debug)]
pub struct Sender<T> {
    socket: OwnedFd,
    /// A send has asked for a timestamp.
    asked: Notify,
    /// UDP's socket for general messages.
    general: Option<OwnedFd>,
    index: u32,
    options: SocketOptions,
    state: RefCell<State<T>>,
}

#[derive(Debug)]
struct State<T> {
    converter: Converter,
    /// The kernel numbers the sends that ask for a timestamp; this is its next number.
    next_id: u32,
    outstanding: VecDeque<Outstanding<T>>,
    lost: u64,
    /// Until then a hardware timestamp may be for a send from before the numbering restarted.
    doubtful_until: Span,
    /// The timestamps that have been read, and not yet asked for.
    ready: VecDeque<(T, Timing)>,
    absent: Absent,
    /// The last message has reached its interface.
    has_left: bool,
}

#[derive(Debug)]
struct Outstanding<T> {
    id: u32,
    token: T,
    before: Mark,
    /// It has reached its interface. A datagram for a host that is down never does, and the
    /// timestamp that it lacks is then no fault of the interface's.
    has_left: bool,
}

impl<T> Sender<T> {
    /// Sends on an interface, with software timestamps.
    pub fn open(interface: &Interface) -> io::Result<Self> {
        Self::on_link(interface, SocketOptions::new(Transport::Ethernet, Stamping::Software))
    }

    /// Transmit timestamps are charged to their socket's receive buffer, so this one receives
    /// nothing else: a flood of frames would cost us our own timestamps.
    pub(super) fn on_link(interface: &Interface, options: SocketOptions) -> io::Result<Self> {
        Self::new(sys::packet_socket()?, None, interface, options)
    }

    pub(super) fn new(
        socket: OwnedFd,
        general: Option<OwnedFd>,
        interface: &Interface,
        options: SocketOptions,
    ) -> io::Result<Self> {
        let state = State {
            converter: Converter::new(),
            next_id: 0,
            outstanding: VecDeque::new(),
            lost: 0,
            doubtful_until: Span::ZERO,
            ready: VecDeque::new(),
            absent: Absent::default(),
            has_left: true,
        };
        let sender = Self {
            socket,
            asked: Notify::new(),
            general,
            index: interface.index,
            options,
            state: state.into(),
        };
        sender.restart_numbering().map(|()| sender)
    }

    /// Sends a frame, tag and all, without waiting. If the queue is full that is an error.
    ///
    /// With [`Stamping::ClockRead`] the token comes back at once.
    pub fn send(&self, frame: &[u8], token: Option<T>) -> io::Result<Option<(T, Stamp)>> {
        match Frame::decode(frame) {
            Ok(decoded) if self.general.is_some() || self.options.is_tagging => {
                self.send_packet(decoded.into(), token)
            }
            Err(error) if self.general.is_some() => Err(io::Error::other(error)),
            _ => self.send_by(token, false, |request| self.transmit(frame, request)),
        }
    }

    /// The same for a message with its addresses, on whichever transport this is.
    pub fn send_packet(
        &self,
        packet: Packet<'_>,
        token: Option<T>,
    ) -> io::Result<Option<(T, Stamp)>> {
        let Some(general) = &self.general else {
            let untagged = packet.tagged(packet.vlan.filter(|_| !self.options.is_tagging));
            let frame = untagged.encode().ok_or(io::ErrorKind::AddrNotAvailable)?;
            return self.send_by(token, false, |request| self.transmit(&frame, request));
        };
        let (to, datagram) = udp::datagram(&packet, self.options.transport, self.index);
        let socket = if to.port() == udp::EVENT_PORT { &self.socket } else { general };
        let transmit = |request| sys::send(socket.as_fd(), Destination::Ip(to), &datagram, request);
        self.state.borrow_mut().has_left = to.ip().is_multicast();
        if to.ip().is_multicast() {
            return self.send_by(token, false, transmit);
        }
        let now = HostReading::now().raw;
        if !self.state.borrow().absent.is_worth_trying(to.ip(), now) {
            return Ok(None);
        }
        // The kernel says that a datagram has reached its interface before the call returns, unless
        // it has to look for the host first.
        let (sent, has_left) = match (token, self.options.stamping) {
            (token @ Some(_), Stamping::Hardware | Stamping::Software) => {
                (self.send_by(token, true, transmit)?, self.has_last_left()?)
            }
            (token, _) if to.port() == udp::EVENT_PORT => {
                (self.send_by(token, false, transmit)?, true)
            }
            _ => {
                // Each layer of a VLAN or a bond reports, and so does a datagram that left late.
                let report = || sys::receive(socket.as_fd(), &mut [], libc::MSG_ERRQUEUE).ok();
                let drain = || std::iter::from_fn(report).count();
                drain();
                transmit(libc::SOF_TIMESTAMPING_TX_SCHED)?;
                (None, drain() > 0)
            }
        };
        let state = &mut *self.state.borrow_mut();
        state.absent.note(to.ip(), has_left, now);
        state.has_left = has_left;
        Ok(sent)
    }

    /// Whether the last message has reached its interface. One for a host that has not been found
    /// has not, and its timestamp is not worth waiting for.
    pub fn has_left(&self) -> bool {
        self.state.borrow().has_left
    }

    /// The same for one that has just asked for a timestamp.
    fn has_last_left(&self) -> io::Result<bool> {
        let id = self.state.borrow().next_id.wrapping_sub(1);
        let waits = || {
            self.state.borrow().outstanding.back().is_some_and(|own| own.id == id && !own.has_left)
        };
        while waits() && self.read_report()? {}
        Ok(!waits())
    }

    /// Takes in the kernel's next word on a message that was sent, and says whether there was one.
    fn read_report(&self) -> io::Result<bool> {
        let ancillary = match sys::receive(self.socket.as_fd(), &mut [], libc::MSG_ERRQUEUE) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            found => found?.1,
        };
        let state = &mut *self.state.borrow_mut();
        let claimed = state.claim(&ancillary, self.options.stamping);
        state.ready.extend(claimed);
        state.lost +=
            u64::from(state.ready.len() > MAX_OUTSTANDING && state.ready.pop_front().is_some());
        Ok(true)
    }

    /// `transmit` is told which timestamps to ask the kernel for. The message `may_wait` for its
    /// receiver's Ethernet address to be found.
    fn send_by(
        &self,
        token: Option<T>,
        may_wait: bool,
        transmit: impl Fn(u32) -> io::Result<()>,
    ) -> io::Result<Option<(T, Stamp)>> {
        let Some(token) = token else { return transmit(0).map(|()| None) };
        let (state, before) = (&mut *self.state.borrow_mut(), Mark::now());
        let request = match self.options.stamping {
            // Kernels before early 2024 number a datagram only if it asks for a software timestamp.
            Stamping::Hardware if self.general.is_some() => {
                libc::SOF_TIMESTAMPING_TX_HARDWARE | libc::SOF_TIMESTAMPING_TX_SOFTWARE
            }
            Stamping::Hardware => libc::SOF_TIMESTAMPING_TX_HARDWARE,
            Stamping::Software => libc::SOF_TIMESTAMPING_TX_SOFTWARE,
            Stamping::ClockRead => {
                // The reading is from before the departure, which is all that the bounds need. The
                // time that the call took is the best guess at how long before.
                let (mut sent, ()) = (before.reading, transmit(0)?);
                sent.error += HostReading::now().raw - sent.raw;
                return Ok(Some((token, Stamp::Host(sent))));
            }
        };
        let request = request | if may_wait { libc::SOF_TIMESTAMPING_TX_SCHED } else { 0 };
        if let Err(error) = transmit(request) {
            if has_no_route(&error) {
                return Err(error);
            }
            // Whether a failed send used up a number depends on where it failed.
            state.lost += state.outstanding.drain(..).count() as u64;
            (state.next_id, state.doubtful_until) = (0, before.reading.raw + PATIENCE);
            return self.restart_numbering().and(Err(error));
        }
        if state.outstanding.len() == MAX_OUTSTANDING {
            state.give_up(1);
        }
        state.outstanding.push_back(Outstanding {
            id: state.next_id,
            token,
            before,
            has_left: !may_wait,
        });
        state.next_id = state.next_id.wrapping_add(1);
        self.asked.notify_one();
        Ok(None)
    }

    fn transmit(&self, frame: &[u8], request: u32) -> io::Result<()> {
        let protocol = frame.get(ADDRESSES_LEN..).and_then(<[u8]>::first_chunk);
        let protocol = protocol.map_or(0, |bytes| u16::from_be_bytes(*bytes));
        let to = Destination::Link { index: self.index, protocol };
        sys::send(self.socket.as_fd(), to, frame, request)
    }

    /// Waits for the next transmit timestamp. They may come in any order, and some never do.
    pub async fn timestamp(&self) -> io::Result<(T, Stamp)> {
        let (token, timing) = self.timing().await?;
        Ok((token, timing.stamp().ok_or(io::ErrorKind::InvalidData)?))
    }

    /// The same, with all that is known of it.
    ///
    /// The socket is in the event loop only while one is overdue. The kernel tells a socket's
    /// watchers between taking a software timestamp and sending, which would add to the jitter.
    pub async fn timing(&self) -> io::Result<(T, Timing)> {
        let mut watched = None;
        loop {
            if let Some(found) = self.state.borrow_mut().ready.pop_front() {
                return Ok(found);
            }
            if self.state.borrow().outstanding.is_empty() {
                watched = None;
                self.asked.notified().await;
                continue;
            }
            if self.read_report()? {
                continue;
            }
            let socket = match &watched {
                Some(socket) => socket,
                None => watched.insert(sys::register(self.socket.try_clone()?, Interest::ERROR)?),
            };
            // A send may read timestamps too.
            tokio::select! {
                ready = socket.ready(Interest::ERROR) => ready?.clear_ready(),
                () = self.asked.notified() => {}
            }
        }
    }

    /// How many timestamps have been given up since the last call.
    pub fn take_lost(&self) -> u64 {
        let (state, oldest) = (&mut *self.state.borrow_mut(), HostReading::now().raw - PATIENCE);
        let overdue = state.outstanding.partition_point(|send| send.before.reading.raw < oldest);
        state.give_up(overdue);
        std::mem::take(&mut state.lost)
    }

    /// The kernel counts from zero whenever `OPT_ID` goes from off to on.
    fn restart_numbering(&self) -> io::Result<()> {
        let flags = self.options.stamping.socket_flags() | libc::SOF_TIMESTAMPING_OPT_TSONLY;
        [flags, flags | libc::SOF_TIMESTAMPING_OPT_ID].into_iter().try_for_each(|flags| {
            sys::set_option(self.socket.as_fd(), libc::SOL_SOCKET, sys::SO_TIMESTAMPING_NEW, flags)
        })
    }
}

impl<T> State<T> {
    /// Stops waiting for so many of the oldest.
    fn give_up(&mut self, count: usize) {
        self.lost += self.outstanding.drain(..count).filter(|send| send.has_left).count() as u64;
    }

    fn claim(&mut self, ancillary: &sys::Ancillary, stamping: Stamping) -> Option<(T, Timing)> {
        let index = self.outstanding.iter().position(|send| Some(send.id) == ancillary.id)?;
        if ancillary.is_queued {
            self.outstanding[index].has_left = true;
            return None;
        }
        let before = self.outstanding[index].before;
        let stamp = match stamping {
            Stamping::Hardware if before.reading.raw < self.doubtful_until => return None,
            Stamping::Hardware => {
                Timing::Hardware(HardwareStamp::departure(ancillary.hardware?, before.reading.raw))
            }
            _ => {
                let sent = self.converter.convert(ancillary.software?, &before, &Mark::now())?;
                // An earlier time is a leftover from before the numbering restarted.
                (sent.system >= before.reading.system).then_some(Timing::Host(sent))?
            }
        };

        Some((self.outstanding.remove(index)?.token, stamp))
    }
}

/// Whether a datagram was refused for its address, which is before the kernel gives it a number.
fn has_no_route(error: &io::Error) -> bool {
    let causes = [libc::ENETUNREACH, libc::EHOSTUNREACH, libc::EADDRNOTAVAIL, libc::EACCES];
    error.raw_os_error().is_some_and(|own| causes.contains(&own))
}

/// Whether a send failed because the message does not fit the interface's MTU.
pub fn is_too_long(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMSGSIZE)
}
