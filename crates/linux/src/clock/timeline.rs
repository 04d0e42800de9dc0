//! The unsteered time, which outlasts the hardware that carries it.
//!
//! It is that of one hardware clock, the leader, so that this clock's timestamps lose nothing. With no
//! leader it is the host's oscillator. When the lead passes on, the time keeps its phase and its rate
//! as nearly as they are known, and what is not known of them is reported as a [`Seam`].

use vouchtime_wire::Span;

use super::tracked::Tracked;

/// How well the unsteered time was carried across what has happened to its hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Seam {
    /// How far it may be from what it would have come to.
    pub doubt: Span,
    /// How much faster or slower it may run, as a fraction.
    pub rate_doubt: f64,
}

impl Seam {
    pub(super) fn of(doubt: Span) -> Self {
        Self { doubt, rate_doubt: 0.0 }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self { doubt: self.doubt + other.doubt, rate_doubt: self.rate_doubt + other.rate_doubt }
    }
}

/// A straight line from the time of the oscillator that carries it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timeline {
    /// One moment, on that oscillator and on the line.
    carrier: Span,
    local: Span,
    /// How much faster the line runs.
    pub(super) scale: f64,
    /// The clock whose own rate it took.
    home: Option<u32>,
}

/// An oscillator at one moment of the host's.
struct Carrier {
    time: Span,
    error: Span,
    /// Its rate against the host's and how wrong that can be, if it is known.
    pace: Option<(f64, f64)>,
}

impl Carrier {
    fn of(clock: Option<&Tracked>, raw: Span) -> Self {
        let Some(clock) = clock else {
            return Self { time: raw, error: Span::ZERO, pace: Some((0.0, 0.0)) };
        };
        let (time, error) = clock.at(raw);
        let pace = clock.tie.is_known(raw).then(|| (clock.tie.pace.rate, clock.tie.doubt(raw)));
        Self { time, error, pace }
    }
}

impl Timeline {
    pub(super) fn local(&self, carrier: Span) -> Span {
        let elapsed = carrier - self.carrier;
        self.local + elapsed + elapsed.times(self.scale)
    }

    pub(super) fn carrier(&self, local: Span) -> Span {
        let elapsed = local - self.local;
        self.carrier + elapsed - elapsed.times(self.scale / (1.0 + self.scale))
    }

    /// Passes the line from one hardware clock to another at `raw`, where `None` is the host. There
    /// is no seam if the rate of either is unknown: the line then takes that of its new carrier.
    pub(super) fn pass(
        &mut self,
        from: Option<&Tracked>,
        to: Option<&Tracked>,
        raw: Span,
    ) -> Option<Seam> {
        let (old, new) = (Carrier::of(from, raw), Carrier::of(to, raw));
        let index = to.map(|clock| clock.index);
        let scaled =
            old.pace.zip(new.pace).map(|((old_rate, old_doubt), (new_rate, new_doubt))| {
                let scale = (1.0 + self.scale) * (1.0 + old_rate) / (1.0 + new_rate) - 1.0;
                let doubt = old_doubt + new_doubt;
                // Back on the oscillator that it began on, no error need pile up.
                if index.is_some() && index == self.home && scale.abs() <= doubt {
                    (0.0, doubt + scale.abs())
                } else {
                    (scale, doubt)
                }
            });
        let scale = scaled.map_or(0.0, |(scale, _)| scale);
        let home = if scaled.is_some() { self.home } else { index };
        *self = Self { carrier: new.time, local: self.local(old.time), scale, home };
        scaled.map(|(_, rate_doubt)| Seam { doubt: old.error + new.error, rate_doubt })
    }
}
