//! Type, length, value.

use crate::ClockIdentity;
use crate::codec::{Codec, DecodeError, Reader};

/// One TLV, known or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tlv {
    /// tlvType.
    pub kind: u16,
    /// The value, as it came.
    pub value: Vec<u8>,
}

impl Tlv {
    /// ORGANIZATION_EXTENSION.
    pub const ORGANIZATION_EXTENSION: u16 = 0x0003;
    /// PATH_TRACE.
    pub const PATH_TRACE: u16 = 0x0008;
    pub(crate) const ALTERNATE_TIME_OFFSET: u16 = 0x0009;
    /// PAD.
    pub const PAD: u16 = 0x8008;

    pub(crate) const HEADER_LEN: usize = 4;

    /// A PATH_TRACE of these clocks, the grandmaster first.
    pub fn path_trace(clocks: impl IntoIterator<Item = ClockIdentity>) -> Self {
        Self { kind: Self::PATH_TRACE, value: clocks.into_iter().flat_map(|own| own.0).collect() }
    }

    /// The clocks that it lists, if it is a PATH_TRACE.
    pub fn traced(&self) -> impl Iterator<Item = ClockIdentity> {
        let list = if self.kind == Self::PATH_TRACE { &self.value[..] } else { &[] };
        list.as_chunks().0.iter().copied().map(ClockIdentity)
    }

    /// IEEE 802.1AS's Follow_Up information, from a clock that sends its grandmaster's time as its
    /// own: with a rate ratio of one, and no change of time base.
    pub fn follow_up_information() -> Self {
        let mut value = vec![0x00, 0x80, 0xc2, 0, 0, 1];
        value.resize(28, 0);
        Self { kind: Self::ORGANIZATION_EXTENSION, value }
    }

    /// Whether a boundary clock copies it from its master's Announces into its own: by its type, or
    /// because it is an ALTERNATE_TIME_OFFSET_INDICATOR.
    pub fn is_propagated(&self) -> bool {
        matches!(self.kind, Self::ALTERNATE_TIME_OFFSET | 0x4000..=0x7fff)
    }

    /// The standard allows only even lengths.
    pub(crate) fn padded(kind: u16, mut value: Vec<u8>) -> Self {
        value.resize(value.len().next_multiple_of(2), 0);
        Self { kind, value }
    }
}

impl Codec for Tlv {
    fn write(&self, out: &mut Vec<u8>) {
        self.kind.write(out);
        (self.value.len() as u16).write(out);
        out.extend_from_slice(&self.value);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (kind, length): (u16, u16) = (reader.read()?, reader.read()?);
        Ok(Self { kind, value: reader.take(length.into())?.to_vec() })
    }
}
