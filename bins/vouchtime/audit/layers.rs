//! Finds the PTP message in a captured packet.

use pcap_file::DataLink;
use pnet::packet::ethernet::{EtherType, EtherTypes, EthernetPacket};
use pnet::packet::ip::IpNextHeaderProtocols::Udp;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::udp::UdpPacket;
use pnet::packet::vlan::VlanPacket;
use vouchtime_wire::{ETHERTYPE_PTP, MacAddr, Message, Tlv};

const PTP_PORTS: [u16; 2] = [319, 320];
const IPV6_HEADER_LEN: usize = 40;
const UDP_HEADER_LEN: usize = 8;

pub(super) struct Carried<'a> {
    pub(super) payload: &'a [u8],
    /// Zero where the capture does not say.
    pub(super) sender: MacAddr,
    /// The innermost tag's id, or 0.
    pub(super) vlan: u16,
}

pub(super) fn is_known(link: DataLink) -> bool {
    use DataLink::*;
    matches!(link, ETHERNET | LINUX_SLL | LINUX_SLL2 | RAW | IPV4 | IPV6)
}

pub(super) fn unwrap(link: DataLink, bytes: &[u8]) -> Option<Carried<'_>> {
    let kind_at = |at: usize| Some(EtherType(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?)));
    let mac_at = |at: usize| Some(MacAddr::from(*bytes.get(at..)?.first_chunk::<6>()?));
    let (mut kind, sender, start) = match link {
        DataLink::ETHERNET => EthernetPacket::new(bytes)
            .map(|frame| (frame.get_ethertype(), frame.get_source(), 14))?,
        DataLink::LINUX_SLL => (kind_at(14)?, mac_at(6)?, 16),
        DataLink::LINUX_SLL2 => (kind_at(0)?, mac_at(12)?, 20),
        _ if !is_known(link) => return None,
        _ if bytes.first()? >> 4 == 6 => (EtherTypes::Ipv6, MacAddr::zero(), 0),
        _ => (EtherTypes::Ipv4, MacAddr::zero(), 0),
    };
    let (mut rest, mut vlan) = (bytes.get(start..)?, 0);
    while matches!(kind, EtherTypes::Vlan | EtherTypes::PBridge | EtherTypes::QinQ) {
        let tag = VlanPacket::new(rest)?;
        (kind, vlan, rest) = (
            tag.get_ethertype(),
            tag.get_vlan_identifier(),
            &rest[VlanPacket::minimum_packet_size()..],
        );
    }
    let payload = match kind {
        EtherType(ETHERTYPE_PTP) => rest,
        EtherTypes::Ipv4 => {
            let ip = Ipv4Packet::new(rest).filter(|ip| {
                ip.get_next_level_protocol() == Udp && ip.get_fragment_offset() == 0
            })?;
            datagram(rest.get(usize::from(ip.get_header_length()) * 4..)?)?
        }
        EtherTypes::Ipv6 => {
            Ipv6Packet::new(rest).filter(|ip| ip.get_next_header() == Udp)?;
            datagram(&rest[IPV6_HEADER_LEN..])?
        }
        _ => return None,
    };
    Some(Carried { payload, sender, vlan })
}

/// The second network may use any port, so its datagrams are known by our records.
fn datagram(bytes: &[u8]) -> Option<&[u8]> {
    let udp = UdpPacket::new(bytes)?;
    let payload = &bytes[UDP_HEADER_LEN..];
    let is_ptp = [udp.get_source(), udp.get_destination()]
        .iter()
        .any(|port| PTP_PORTS.contains(port))
        || Message::decode(payload).is_ok_and(|message| message.tlvs.iter().any(Tlv::is_record));
    is_ptp.then_some(payload)
}
