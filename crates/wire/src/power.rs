//! The TLVs that the power profiles put on an Announce.

use crate::codec::{Codec, Reader, layout};
use crate::{Timestamp, Tlv};

/// IEEE C37.238's organizationId.
const OUI: [u8; 3] = [0x1c, 0x12, 0x9d];

layout! {
    /// IEEE C37.238's TLV, after its organizationId.
    pub struct Power {
        /// [`Self::EDITION_2011`] or [`Self::EDITION_2017`].
        pub subtype: [u8; 3],
        /// grandmasterID.
        pub grandmaster_id: u16,
        /// The grandmaster's own inaccuracy; reserved in 2017.
        pub grandmaster_inaccuracy_ns: u32,
        /// What each hop adds its own to. In 2017 it starts at the grandmaster's.
        pub inaccuracy_ns: u32,
        /// Reserved.
        pub reserved: u16,
    }
}

impl Power {
    /// The subtype of C37.238-2011.
    pub const EDITION_2011: [u8; 3] = [0, 0, 1];
    /// The subtype of C37.238-2017.
    pub const EDITION_2017: [u8; 3] = [0, 0, 2];

    /// The content of `tlv`, if it is this TLV.
    pub fn of(tlv: &Tlv) -> Option<Self> {
        let mut reader = Reader::new(tlv.value.strip_prefix(&OUI)?);
        let power = reader.read().ok()?;
        (tlv.kind == Tlv::ORGANIZATION_EXTENSION && reader.is_empty()).then_some(power)
    }

    /// Changes the field that hops add to, in `tlv` if it is this TLV.
    pub fn change_inaccuracy(tlv: &mut Tlv, change: impl FnOnce(u32) -> u32) {
        if let Some(power) = Self::of(tlv) {
            *tlv = Self { inaccuracy_ns: change(power.inaccuracy_ns), ..power }.into();
        }
    }
}

impl From<Power> for Tlv {
    fn from(power: Power) -> Self {
        let mut value = OUI.to_vec();
        power.write(&mut value);
        Self { kind: Self::ORGANIZATION_EXTENSION, value }
    }
}

/// An ALTERNATE_TIME_OFFSET_INDICATOR: how local time stands to the grandmaster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlternateTime<'a> {
    /// Seconds to add to the grandmaster's time.
    pub offset: i32,
    /// The next change of that offset, or zero.
    pub jump: i32,
    /// When that change comes. Only the seconds are sent.
    pub next_jump: Timestamp,
    /// displayName.
    pub name: &'a str,
}

impl From<AlternateTime<'_>> for Tlv {
    fn from(time: AlternateTime<'_>) -> Self {
        let mut value = vec![0]; // keyField
        time.offset.write(&mut value);
        time.jump.write(&mut value);
        time.next_jump.write(&mut value);
        value.truncate(value.len() - size_of::<u32>());
        crate::codec::write_text(time.name, &mut value);
        Self::padded(Self::ALTERNATE_TIME_OFFSET, value)
    }
}
