//! Type, length, value.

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
    /// PAD.
    pub const PAD: u16 = 0x8008;

    pub(crate) const HEADER_LEN: usize = 4;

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
