//! Whether each of a grandmaster's ports serves: IEEE 1588's state decision, for a clock that is
//! never anyone's slave, and that only a live, signed Announce can outrank.

use vouchtime_wire::{Instant, Local};

use super::timescale::CALIBRATION;
use crate::context::Context;
use crate::receive::Rank;
use crate::{Carrier, Notice, PortState};

pub(super) struct Seat {
    pub(super) state: PortState,
    listen_until: Instant<Local>,
    /// A grandmaster outside the roster is taken to be there until then.
    pub(super) stranger_until: Option<Instant<Local>>,
    /// The site's own time has been served here, by us or another, so strangers stop nothing.
    is_ours: bool,
    is_waiting: bool,
}

impl Seat {
    pub(super) fn new(cx: &Context) -> Self {
        Self {
            state: PortState::Listening,
            listen_until: cx.local() + cx.settings.listening_time().max(CALIBRATION),
            stranger_until: None,
            is_ours: cx.settings.take_over,
            is_waiting: false,
        }
    }

    /// `rival` is the best other grandmaster on the port. A port that may serve becomes
    /// pre-master, unless it serves already.
    pub(super) fn decide(&mut self, cx: &mut Context, port: usize, own: Rank, rival: Option<Rank>) {
        let now = cx.local();
        if cx.attachments[port].carrier != Carrier::Forwarding {
            (self.state, self.listen_until) =
                (PortState::Listening, now + cx.settings.listening_time());
            return;
        }
        self.is_ours |= rival.is_some() || self.state == PortState::Master;
        let is_kept_out = !self.is_ours && Some(now) < self.stranger_until;
        if !std::mem::replace(&mut self.is_waiting, is_kept_out) && is_kept_out {
            cx.notice(Notice::WaitingForForeign { port });
        }
        self.state = match self.state {
            _ if rival.is_some_and(|rival| rival < own) => PortState::Passive,
            PortState::Master => PortState::Master,
            _ if is_kept_out || now < self.listen_until => PortState::Listening,
            _ => PortState::PreMaster,
        };
    }
}
