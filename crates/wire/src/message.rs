//! A whole PTP message.

use crate::codec::{Codec, DecodeError, Reader};
use crate::{Body, Header, MacAddr, PEER_DELAY_MULTICAST, PRIMARY_MULTICAST, PortIdentity, Tlv};

/// The most that one Ethernet frame carries, tagged or not.
pub const MAX_MESSAGE_LEN: usize = 1500;

const HEADER_LEN: usize = 34;

/// A PTP version 2 message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The common header.
    pub header: Header,
    /// The fields of its type.
    pub body: Body,
    /// Its TLVs, in order.
    pub tlvs: Vec<Tlv>,
}

impl Message {
    /// A message with no flags, correction or TLVs.
    pub fn new(domain: u8, source: PortIdentity, sequence: u16, body: Body) -> Self {
        let header = Header::new(body.message_type(), domain, source, sequence);
        Self { header, body, tlvs: Vec::new() }
    }

    /// Reads a message. Whatever follows messageLength (padding, a checksum, a PRP trailer) is
    /// ignored.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (header, kind, length) = Header::read(&mut Reader::new(bytes))?;
        let rest = bytes
            .get(HEADER_LEN..usize::from(length))
            .filter(|_| usize::from(length) <= MAX_MESSAGE_LEN)
            .ok_or(DecodeError::Length(length))?;
        let mut reader = Reader::new(rest);
        let body = Body::read(kind, &mut reader)?;
        let mut tlvs = Vec::new();
        while !reader.is_empty() {
            tlvs.push(reader.read()?);
        }
        Ok(Self { header, body, tlvs })
    }

    /// The message's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut rest = Vec::with_capacity(256);
        self.body.write(&mut rest);
        self.tlvs.iter().for_each(|tlv| tlv.write(&mut rest));
        let length = HEADER_LEN + rest.len();
        let mut bytes = Vec::with_capacity(length);
        self.header.write(self.body.message_type(), length as u16, &mut bytes);
        bytes.extend_from_slice(&rest);
        bytes
    }

    /// The multicast address that its type goes to.
    pub fn destination(&self) -> MacAddr {
        if self.is_peer_delay() { PEER_DELAY_MULTICAST } else { PRIMARY_MULTICAST }
    }

    /// Whether it is meant for one link only.
    pub fn is_peer_delay(&self) -> bool {
        matches!(self.body, Body::PdelayReq(..) | Body::PdelayResp(_) | Body::PdelayRespFollowUp(_))
    }

    /// Appends a PAD TLV that brings the message to `length`, if it has room for one.
    pub fn pad_to(&mut self, length: usize) {
        if let Some(missing) = length.checked_sub(self.encode().len() + Tlv::HEADER_LEN) {
            self.tlvs.push(Tlv { kind: Tlv::PAD, value: vec![0; missing] });
        }
    }
}
