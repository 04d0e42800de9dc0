//! Closed intervals of instants, spans and rates.

use std::ops::{Add, Sub};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval<T> {
    pub(crate) lo: T,
    pub(crate) hi: T,
}

impl<T: Copy + PartialOrd> Interval<T> {
    pub(crate) fn point(value: T) -> Self {
        Self { lo: value, hi: value }
    }

    pub(crate) fn contains(self, value: T) -> bool {
        self.lo <= value && value <= self.hi
    }

    /// The point of the interval that is nearest to `value`.
    pub(crate) fn nearest(self, value: T) -> T {
        min(max(value, self.lo), self.hi)
    }

    pub(crate) fn intersect(self, other: Self) -> Option<Self> {
        let (lo, hi) = (max(self.lo, other.lo), min(self.hi, other.hi));
        (lo <= hi).then_some(Self { lo, hi })
    }

    pub(crate) fn widen<D: Copy>(self, by: D) -> Self
    where
        T: Add<D, Output = T> + Sub<D, Output = T>,
    {
        Self { lo: self.lo - by, hi: self.hi + by }
    }

    /// How far `value` can be from a truth that lies in the interval.
    pub(crate) fn far_end<D: PartialOrd>(self, value: T) -> D
    where
        T: Sub<Output = D>,
    {
        max(value - self.lo, self.hi - value)
    }

    /// The image under a function that rises or falls throughout.
    pub(crate) fn map<U: Copy + PartialOrd>(self, function: impl Fn(T) -> U) -> Interval<U> {
        let (a, b) = (function(self.lo), function(self.hi));
        Interval { lo: min(a, b), hi: max(a, b) }
    }

    /// The smallest interval that holds both.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self { lo: min(self.lo, other.lo), hi: max(self.hi, other.hi) }
    }
}

fn min<T: PartialOrd>(a: T, b: T) -> T {
    if b < a { b } else { a }
}

fn max<T: PartialOrd>(a: T, b: T) -> T {
    if b > a { b } else { a }
}
