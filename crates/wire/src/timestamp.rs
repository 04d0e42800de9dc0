//! Time as the wire holds it. Both types can hold bits that mean no time, and say so on the way out.

use crate::codec::{Codec, DecodeError, Reader, transparent_codec};
use crate::{Instant, Span};

const NANOS_PER_SEC: i128 = 1_000_000_000;
const MAX_SECS: i128 = (1 << 48) - 1;

/// 48 bits of seconds and 32 of nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp {
    secs: u64,
    nanos: u32,
}

impl Timestamp {
    /// The epoch, which two-step event messages carry in place of a time.
    pub const ZERO: Self = Self { secs: 0, nanos: 0 };

    /// The instant rounded down to a nanosecond and cut to the field's range.
    pub fn floor<C>(instant: Instant<C>) -> Self {
        let nanos = instant.since_epoch().as_nanos().clamp(0, (MAX_SECS + 1) * NANOS_PER_SEC - 1);
        Self { secs: (nanos / NANOS_PER_SEC) as u64, nanos: (nanos % NANOS_PER_SEC) as u32 }
    }

    /// The instant, unless the nanoseconds field holds a second or more.
    pub fn instant<C>(self) -> Option<Instant<C>> {
        let (secs, nanos) = (i128::from(self.secs), i128::from(self.nanos));
        (nanos < NANOS_PER_SEC).then(|| Instant::at(Span::wide_nanos(secs * NANOS_PER_SEC + nanos)))
    }
}

impl Codec for Timestamp {
    fn write(&self, out: &mut Vec<u8>) {
        ((self.secs >> 32) as u16).write(out);
        (self.secs as u32).write(out);
        self.nanos.write(out);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (high, low): (u16, u32) = (reader.read()?, reader.read()?);
        Ok(Self { secs: u64::from(high) << 32 | u64::from(low), nanos: reader.read()? })
    }
}

/// A correctionField: nanoseconds × 2¹⁶, or the value that says "too big to represent".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Correction(pub i64);
transparent_codec!(Correction);

impl Correction {
    /// No correction.
    pub const ZERO: Self = Self(0);
    /// Too big to represent, in either direction.
    pub const OVERFLOW: Self = Self(i64::MAX);

    /// The length of time, unless the field has overflowed.
    pub fn span(self) -> Option<Span> {
        (self != Self::OVERFLOW).then_some(Span(self.0.into()))
    }

    /// The exact sum. Overflow is sticky: no later hop can bring it back into range.
    pub fn plus(self, span: Span) -> Self {
        self.span().map_or(Self::OVERFLOW, |own| Self::from(own + span))
    }
}

impl From<Span> for Correction {
    fn from(span: Span) -> Self {
        i64::try_from(span.0).map_or(Self::OVERFLOW, Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Master;

    #[test]
    fn a_correction_overflows_in_either_direction_and_stays_so() {
        let long = Span::secs(200_000);
        assert_eq!(Correction::ZERO.plus(long), Correction::OVERFLOW);
        assert_eq!(Correction::ZERO.plus(-long), Correction::OVERFLOW);
        assert_eq!(Correction::OVERFLOW.plus(-Span::secs(1)), Correction::OVERFLOW);
        assert_eq!(Correction::OVERFLOW.span(), None);
        assert_eq!(Correction(0x28000).plus(Span::nanos(1)), Correction(0x38000));
    }

    #[test]
    fn a_timestamp_with_a_second_of_nanoseconds_is_no_time() {
        assert_eq!(Timestamp { secs: 1, nanos: 1_000_000_000 }.instant::<Master>(), None);
    }

    #[test]
    fn timestamps_span_all_48_bits_and_are_cut_beyond() {
        let last = Timestamp { secs: MAX_SECS as u64, nanos: 999_999_999 };
        let instant: Instant<Master> = last.instant().unwrap();
        assert_eq!(Timestamp::floor(instant), last);
        assert_eq!(Timestamp::floor(instant + Span::secs(1)), last);
        assert_eq!(Timestamp::floor(Instant::<Master>::at(Span::nanos(-1))), Timestamp::ZERO);
    }
}
