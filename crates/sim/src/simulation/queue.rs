//! What is yet to happen, in order of time and then of scheduling.

use std::collections::BTreeMap;

use vouchtime_clock::{JobDone, Token};
use vouchtime_wire::{Reading, Span};

use crate::attack::Direction;

/// A node in one of its lives. What was meant for an earlier one is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Life {
    pub(super) node: usize,
    pub(super) number: u32,
}

pub(super) enum Happening {
    /// A frame gets its transmit timestamp and goes onto the wire.
    Departure { from: Life, port: usize, frame: Vec<u8>, token: Option<Token> },
    /// A frame reaches the tap with this index on its link, or the far end if there is none.
    Passage { link: usize, direction: Direction, tap: usize, frame: Vec<u8> },
    /// A daemon gets to see something.
    Input(Life, Input),
    /// A datagram reaches this node.
    Delivery(usize, Input),
    /// The fault with this index.
    Fault(usize),
    /// This grandmaster's host hears from its source.
    Source(usize),
    /// A boundary clock's slave gives its time to its grandmaster.
    Handover { slave: usize, grandmaster: usize },
    /// A second begins, and with it this grandmaster's pulse.
    Pulse(usize),
    /// An edge reaches this grandmaster's pin.
    Edge(usize),
    /// This node's daemon starts, late.
    Start(usize),
    /// The NTS servers answer.
    Votes,
    /// The slaves' clocks are compared with the truth.
    Look,
}

pub(super) enum Input {
    Frame { port: usize, frame: Vec<u8>, received: Option<Reading> },
    Datagram { from: std::net::SocketAddr, bytes: Vec<u8> },
    Timestamp(Token, Reading),
    Job(JobDone),
    Timeout,
}

/// A place in the queue.
pub(super) type Ticket = (Span, u64);

#[derive(Default)]
pub(super) struct Queue {
    happenings: BTreeMap<Ticket, Happening>,
    scheduled: u64,
}

impl Queue {
    pub(super) fn push(&mut self, at: Span, happening: Happening) -> Ticket {
        self.scheduled += 1;
        self.happenings.insert((at, self.scheduled), happening);
        (at, self.scheduled)
    }

    pub(super) fn cancel(&mut self, ticket: Ticket) {
        self.happenings.remove(&ticket);
    }

    pub(super) fn pop(&mut self) -> Option<(Span, Happening)> {
        self.happenings.pop_first().map(|((at, _), happening)| (at, happening))
    }
}
