//! Exact time arithmetic, with each instant typed by the clock that it was read from.

use std::fmt;
use std::iter::Sum;
use std::marker::PhantomData;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};
use std::time::Duration;

const TICKS_PER_NANO: i128 = 1 << 16;

/// A signed length of time, in the correctionField's unit of 2⁻¹⁶ ns.
///
/// The largest timestamp on the wire takes 94 of its 127 bits, so sums of wire values cannot
/// overflow.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub(crate) i128);

impl Span {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// Whole nanoseconds.
    pub const fn nanos(nanos: i64) -> Self {
        Self::wide_nanos(nanos as i128)
    }

    /// Whole microseconds.
    pub const fn micros(micros: i64) -> Self {
        Self::wide_nanos(micros as i128 * 1_000)
    }

    /// Whole milliseconds.
    pub const fn millis(millis: i64) -> Self {
        Self::wide_nanos(millis as i128 * 1_000_000)
    }

    /// Whole seconds.
    pub const fn secs(secs: i64) -> Self {
        Self::wide_nanos(secs as i128 * 1_000_000_000)
    }

    pub(crate) const fn wide_nanos(nanos: i128) -> Self {
        Self(nanos * TICKS_PER_NANO)
    }

    /// The nearest span; NaN is zero, and the range is cut to what sums safely.
    pub fn from_secs_f64(secs: f64) -> Self {
        const LIMIT: f64 = (1u128 << 100) as f64;
        Self((secs * 1e9 * TICKS_PER_NANO as f64).round().clamp(-LIMIT, LIMIT) as i128)
    }

    /// 2^`log` seconds, as PTP states message intervals. `log` is cut to ±16.
    pub fn from_log_secs(log: i8) -> Self {
        Self(Self::secs(1).0 << (16 + log.clamp(-16, 16)) >> 16)
    }

    /// In seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / (1e9 * TICKS_PER_NANO as f64)
    }

    /// In nanoseconds, rounded down.
    pub fn as_nanos(self) -> i128 {
        self.0.div_euclid(TICKS_PER_NANO)
    }

    /// In nanoseconds, rounded up: the form for a bound.
    pub fn as_nanos_ceil(self) -> i128 {
        -(-self).as_nanos()
    }

    /// As a [`Duration`]; a negative span is zero.
    pub fn as_duration(self) -> Duration {
        Duration::from_nanos(self.as_nanos().clamp(0, u64::MAX.into()) as u64)
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        Self(self.0.abs())
    }

    /// Multiplied by a factor. Exact only to 53 bits, so pass a rate, not one plus a rate.
    pub fn times(self, factor: f64) -> Self {
        Self::from_secs_f64(self.as_secs_f64() * factor)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self::wide_nanos(duration.as_nanos() as i128)
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Neg for Span {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Mul<u32> for Span {
    type Output = Self;
    fn mul(self, count: u32) -> Self {
        Self(self.0 * i128::from(count))
    }
}

impl Div<u32> for Span {
    type Output = Self;
    fn div(self, count: u32) -> Self {
        Self(self.0 / i128::from(count))
    }
}

impl Sum for Span {
    fn sum<I: Iterator<Item = Self>>(spans: I) -> Self {
        spans.fold(Self::ZERO, Add::add)
    }
}

/// Three or four significant digits in the unit that suits, for people.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secs = self.as_secs_f64();
        f.pad(&match secs.abs() {
            ..1e-6 => format!("{:.0} ns", secs * 1e9),
            ..1e-3 => format!("{:.2} µs", secs * 1e6),
            ..1.0 => format!("{:.2} ms", secs * 1e3),
            _ => format!("{secs:.3} s"),
        })
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} ns", self.as_secs_f64() * 1e9)
    }
}

macro_rules! timescales {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {}
    )*};
}

timescales! {
    /// This node's oscillator, which nothing steers or steps.
    Local;
    /// A neighbour's [`Local`] clock.
    Peer;
    /// The timescale that a grandmaster serves.
    Master;
    /// The clock that applications read and a slave steers, in UTC.
    Wall;
}

/// A point in time on clock `C`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant<C>(Span, PhantomData<C>);

impl<C> Instant<C> {
    /// The instant at which the clock reads `since_epoch`.
    pub const fn at(since_epoch: Span) -> Self {
        Self(since_epoch, PhantomData)
    }

    /// What the clock reads. Subtracting these is the one, visible, way to compare two clocks.
    pub const fn since_epoch(self) -> Span {
        self.0
    }
}

impl<C> Add<Span> for Instant<C> {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self::at(self.0 + span)
    }
}

impl<C> Sub<Span> for Instant<C> {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self::at(self.0 - span)
    }
}

impl<C> Sub for Instant<C> {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        self.0 - earlier.0
    }
}

/// One moment on both of a node's clocks: the present, or a frame's timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// On the unsteered oscillator, in whole nanoseconds.
    pub local: Instant<Local>,
    /// On the steered clock.
    pub wall: Instant<Wall>,
    /// How far `local` may lie from the moment itself, and from the moment of `wall`.
    pub error: Span,
    /// How much further `wall` may be off, where it is a different piece of hardware than `local`.
    pub wall_error: Span,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_of_a_nanosecond_survive_beside_a_date() {
        let date = Instant::<Master>::at(Span::secs(1_800_000_000));
        assert_eq!((date + Span(1)) - date, Span(1));
    }

    #[test]
    fn rounding_goes_down_or_up_on_both_sides_of_zero() {
        assert_eq!((Span(1).as_nanos(), Span(1).as_nanos_ceil()), (0, 1));
        assert_eq!((Span(-1).as_nanos(), Span(-1).as_nanos_ceil()), (-1, 0));
    }

    #[test]
    fn log_intervals_are_exact_and_bounded() {
        assert_eq!(Span::from_log_secs(-3), Span::millis(125));
        assert_eq!(Span::from_log_secs(1), Span::secs(2));
        assert_eq!(Span::from_log_secs(127), Span::secs(65_536));
        assert!(Span::from_log_secs(-128) > Span::ZERO);
    }

    #[test]
    fn wild_floats_give_spans_that_still_add() {
        let huge = Span::from_secs_f64(f64::INFINITY);
        assert!(huge + huge > huge);
        assert_eq!(Span::from_secs_f64(f64::NAN), Span::ZERO);
    }
}
