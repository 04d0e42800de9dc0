//! A place where the unsteered time had to be pieced together.
//!
//! When a hardware clock is stepped, goes away or comes back, the driver carries the unsteered time
//! across on the host's oscillator. Nothing that was measured before is lost then, but all of it is
//! less certain by what that crossing may have got wrong.

use vouchtime_wire::{Instant, Local, Span};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Seam {
    pub(crate) at: Instant<Local>,
    /// How far the time after it may be from what the time before it would have come to.
    pub(crate) doubt: Span,
    /// How much faster or slower it may run, as a fraction.
    pub(crate) rate_doubt: f64,
}

impl Seam {
    /// Whether the time has in fact gone on unbroken, and only timestamps are in doubt.
    pub(crate) fn is_exact(&self) -> bool {
        self.doubt == Span::ZERO && self.rate_doubt == 0.0
    }
}
