//! The TLVs of Management messages, and the data sets that they carry.

use std::net::IpAddr;

use crate::codec::{Codec, layout, write_text};
use crate::{ClockIdentity, ClockQuality, Correction, MacAddr, PortIdentity, Tlv};

const MANAGEMENT: u16 = 0x0001;
const MANAGEMENT_ERROR_STATUS: u16 = 0x0002;

/// The values of actionField.
#[allow(missing_docs, reason = "the names are IEEE 1588's")]
pub mod action {
    pub const GET: u8 = 0;
    pub const SET: u8 = 1;
    pub const RESPONSE: u8 = 2;
    pub const COMMAND: u8 = 3;
    pub const ACKNOWLEDGE: u8 = 4;
}

/// A managementErrorId.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are IEEE 1588's")]
pub enum Error {
    NotSetable = 5,
    NotSupported = 6,
}

/// The managementId that `tlv` asks about.
pub fn requested(tlv: &Tlv) -> Option<u16> {
    tlv.value.first_chunk().filter(|_| tlv.kind == MANAGEMENT).map(|id| u16::from_be_bytes(*id))
}

/// The TLV that answers for `id`, with its data or an error.
pub fn answer(id: u16, data: Result<Vec<u8>, Error>) -> Tlv {
    let id = id.to_be_bytes();
    match data {
        Ok(data) => Tlv::padded(MANAGEMENT, [&id[..], &data].concat()),
        Err(error) => {
            let value = [&(error as u16).to_be_bytes()[..], &id, &[0; 4]].concat();
            Tlv::padded(MANAGEMENT_ERROR_STATUS, value)
        }
    }
}

/// A PTPText.
pub fn text(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_text(text, &mut out);
    out
}

/// A CLOCK_DESCRIPTION.
#[derive(Clone, Copy, Debug)]
pub struct Description<'a> {
    /// clockType.
    pub clock_type: u16,
    /// The port's address.
    pub mac: MacAddr,
    /// productDescription: maker, model and instance, between semicolons.
    pub product: &'a str,
    /// revisionData: hardware, firmware and software, between semicolons.
    pub revision: &'a str,
    /// userDescription.
    pub user: &'a str,
    /// profileIdentity.
    pub profile: [u8; 6],
}

impl Description<'_> {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_with(None)
    }

    /// The same, for a port that has this address if it speaks UDP.
    pub fn encode_with(&self, address: Option<IpAddr>) -> Vec<u8> {
        // IEEE 1588's networkProtocol.
        let (protocol, address): (u16, Vec<u8>) = match address {
            Some(IpAddr::V4(own)) => (1, own.octets().into()),
            Some(IpAddr::V6(own)) => (2, own.octets().into()),
            None => (3, self.mac.octets().into()),
        };
        let mut out = Vec::new();
        self.clock_type.write(&mut out);
        // The final space keeps the addresses aligned, which some readers count on.
        write_text("IEEE 802.3 ", &mut out);
        6u16.write(&mut out);
        self.mac.octets().write(&mut out);
        protocol.write(&mut out);
        (address.len() as u16).write(&mut out);
        out.extend(address);
        [0u8; 4].write(&mut out); // no OUI, and a reserved byte
        [self.product, self.revision, self.user].iter().for_each(|text| write_text(text, &mut out));
        self.profile.write(&mut out);
        out
    }
}

layout! {
    /// DEFAULT_DATA_SET.
    pub struct DefaultDataSet {
        /// Bit 0 is twoStepFlag, and bit 1 slaveOnly. A reserved byte follows.
        pub flags: [u8; 2],
        /// numberPorts.
        pub ports: u16,
        /// priority1.
        pub priority1: u8,
        /// clockQuality.
        pub quality: ClockQuality,
        /// priority2.
        pub priority2: u8,
        /// clockIdentity.
        pub identity: ClockIdentity,
        /// domainNumber.
        pub domain: u8,
    }
}

layout! {
    /// CURRENT_DATA_SET.
    pub struct CurrentDataSet {
        /// stepsRemoved.
        pub steps_removed: u16,
        /// offsetFromMaster.
        pub offset: Correction,
        /// meanPathDelay.
        pub delay: Correction,
    }
}

layout! {
    /// PARENT_DATA_SET.
    pub struct ParentDataSet {
        /// parentPortIdentity.
        pub parent: PortIdentity,
        /// parentStats, a reserved byte, and the two statistics.
        pub statistics: [u8; 8],
        /// grandmasterPriority1.
        pub priority1: u8,
        /// grandmasterClockQuality.
        pub quality: ClockQuality,
        /// grandmasterPriority2.
        pub priority2: u8,
        /// grandmasterIdentity.
        pub grandmaster: ClockIdentity,
    }
}

impl ParentDataSet {
    /// The statistics of a clock that keeps none.
    pub const NO_STATISTICS: [u8; 8] = [0, 0, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff];
}

layout! {
    /// TIME_PROPERTIES_DATA_SET.
    pub struct TimePropertiesDataSet {
        /// currentUtcOffset.
        pub utc_offset: i16,
        /// The second byte of an Announce's flagField.
        pub flags: u8,
        /// timeSource.
        pub time_source: u8,
    }
}

layout! {
    /// PORT_DATA_SET.
    pub struct PortDataSet {
        /// portIdentity.
        pub identity: PortIdentity,
        /// portState.
        pub state: u8,
        /// logMinDelayReqInterval.
        pub log_delay_interval: i8,
        /// peerMeanPathDelay.
        pub peer_delay: Correction,
        /// logAnnounceInterval.
        pub log_announce_interval: i8,
        /// announceReceiptTimeout.
        pub announce_timeout: u8,
        /// logSyncInterval.
        pub log_sync_interval: i8,
        /// delayMechanism.
        pub delay_mechanism: u8,
        /// logMinPdelayReqInterval.
        pub log_pdelay_interval: i8,
        /// versionNumber.
        pub version: u8,
    }
}

layout! {
    /// TRANSPARENT_CLOCK_DEFAULT_DATA_SET.
    pub struct TransparentDataSet {
        /// clockIdentity.
        pub identity: ClockIdentity,
        /// numberPorts.
        pub ports: u16,
        /// delayMechanism.
        pub delay_mechanism: u8,
        /// primaryDomain.
        pub domain: u8,
    }
}

layout! {
    /// TRANSPARENT_CLOCK_PORT_DATA_SET.
    pub struct TransparentPortDataSet {
        /// portIdentity.
        pub identity: PortIdentity,
        /// faultyFlag.
        pub is_faulty: u8,
        /// logMinPdelayReqInterval.
        pub log_pdelay_interval: i8,
        /// peerMeanPathDelay.
        pub peer_delay: Correction,
    }
}

layout! {
    /// linuxptp's TIME_STATUS_NP.
    pub struct TimeStatus {
        /// The last offset from the master.
        pub offset_ns: i64,
        /// When that Sync came.
        pub ingress_ns: i64,
        /// IEEE 802.1AS's rate offset, time base indicator and two phase changes.
        pub time_base: [u8; 22],
        /// 1 if another clock is the grandmaster.
        pub has_grandmaster: i32,
        /// grandmasterIdentity.
        pub grandmaster: ClockIdentity,
    }
}

/// linuxptp's PORT_STATS_NP, from the counts of each messageType. They alone are little-endian.
pub fn port_statistics(port: PortIdentity, received: &[u64; 16], sent: &[u64; 16]) -> Vec<u8> {
    let counts = received.iter().chain(sent).flat_map(|count| count.to_le_bytes());
    port.to_bytes().into_iter().chain(counts).collect()
}
