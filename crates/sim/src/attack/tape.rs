//! A recording of what the victim was sent, to play back later.

use vouchtime_wire::{Body, Message, Span};

/// The first so many messages are kept.
const LENGTH: usize = 256;
/// The most messages that one playback sends.
const MAX_PLAYED: usize = 4096;

#[derive(Default)]
pub(super) struct Tape {
    messages: Vec<(Span, Message)>,
    is_playing: bool,
}

impl Tape {
    pub(super) fn record(&mut self, now: Span, message: &Message) {
        let is_from_grandmaster = matches!(
            message.body,
            Body::Announce(_) | Body::Sync(_) | Body::FollowUp(_) | Body::Signaling(_)
        );
        if is_from_grandmaster && self.messages.len() < LENGTH {
            self.messages.push((now, message.clone()));
        }
    }

    /// The half of the first complete pair that has the same type as `live`.
    pub(super) fn first_like(&self, live: &Message) -> Option<Message> {
        let (_, follow_up) =
            self.messages.iter().find(|(_, message)| matches!(message.body, Body::FollowUp(_)))?;
        self.find(live, follow_up.header.sequence)
    }

    /// An old message with the type and sequenceId of `live`.
    pub(super) fn with_same_id(&self, live: &Message) -> Option<Message> {
        self.find(live, live.header.sequence)
    }

    fn find(&self, like: &Message, sequence: u16) -> Option<Message> {
        let mut messages = self.messages.iter().map(|(_, message)| message);
        messages
            .find(|old| {
                (old.body.message_type(), old.header.sequence)
                    == (like.body.message_type(), sequence)
            })
            .cloned()
    }

    /// The first call returns the whole recording at its own pace, over and over for `length`.
    pub(super) fn play(&mut self, length: Span) -> Vec<(Span, Message)> {
        let (Some((start, _)), Some((end, _)), false) =
            (self.messages.first(), self.messages.last(), self.is_playing)
        else {
            return Vec::new();
        };
        self.is_playing = true;
        let round = *end - *start + Span::millis(100);
        let rounds = (0..).flat_map(|count| {
            self.messages
                .iter()
                .map(move |(at, message)| (round * count + (*at - *start), message.clone()))
        });
        rounds.take_while(|(after, _)| *after < length).take(MAX_PLAYED).collect()
    }
}
