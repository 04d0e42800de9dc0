//! A token bucket, so that no port can take more than its share of work.

use vouchtime_auth::Reason;
use vouchtime_wire::{Instant, Local, Span};

/// Allows a rate, and one second's worth at once.
pub(crate) struct Budget {
    cost: Span,
    /// The bucket is full again from this moment.
    full_at: Instant<Local>,
}

impl Budget {
    pub(crate) fn per_second(rate: u32, now: Instant<Local>) -> Self {
        Self { cost: Span::secs(1) / rate, full_at: now }
    }

    pub(crate) fn spend(&mut self, now: Instant<Local>) -> Result<(), Reason> {
        let full_at = self.full_at.max(now) + self.cost;
        if full_at - now > Span::secs(1) {
            return Err(Reason::OverBudget);
        }
        self.full_at = full_at;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_cut_off_and_the_rate_then_holds() {
        let start = Instant::at(Span::ZERO);
        let mut budget = Budget::per_second(10, start);
        let mut granted = |at| (0..100).filter(|_| budget.spend(start + at).is_ok()).count();
        assert_eq!(granted(Span::ZERO), 10);
        assert_eq!(granted(Span::millis(300)), 3);
        assert_eq!(granted(Span::secs(60)), 10);
    }
}
