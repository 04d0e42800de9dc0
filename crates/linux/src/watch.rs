//! The state of this namespace's interfaces, as it changes.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use rtnetlink::packet_core::{NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::address::{AddressHeader, AddressScope};
use rtnetlink::packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, BridgePortState, InfoBridgePort, InfoData, InfoPortData,
    InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::{Handle, MulticastGroup};
use tokio::sync::watch;
use vouchtime_wire::MacAddr;

use crate::Interface;

/// The kernel drops notifications that nobody reads in time, so it is asked this often anyway.
const RECHECK: Duration = Duration::from_secs(5);
/// One change comes as several notifications.
const SETTLE: Duration = Duration::from_millis(10);

/// An interface, and what stands between it and the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Which.
    pub interface: Interface,
    /// It is up, and so is the other end.
    pub has_carrier: bool,
    /// If it is a port of a bridge, whether that forwards there.
    pub bridged: Option<bool>,
    /// The host has an IP network there, and forwards that network's packets.
    pub is_routed: bool,
    /// If it is an 802.1Q device, its VLAN.
    pub vlan: Option<u16>,
    /// How often its carrier has come or gone. It shows a loss too short to be seen otherwise.
    pub carrier_changes: u32,
    /// The longest payload that it sends, in bytes.
    pub mtu: u32,
    /// It changes when the interface may have been removed and made anew. That leaves its sockets
    /// deaf, even if it has the same index and address again.
    pub incarnation: u32,
}

impl Link {
    /// Every interface that has an Ethernet address, now and after each change. A task of the
    /// current runtime keeps it so until the receiver is dropped.
    pub async fn watch() -> io::Result<watch::Receiver<Vec<Self>>> {
        let (connection, handle, mut news) =
            rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
        let connection = tokio::spawn(connection);
        let (sender, receiver) = watch::channel(list(&handle).await?);
        tokio::spawn(async move {
            let mut incarnations = Incarnations::default();
            while !sender.is_closed() {
                match tokio::time::timeout(RECHECK, news.next()).await {
                    Ok(Some((message, _))) => incarnations.hear(message),
                    Ok(None) => tokio::time::sleep(RECHECK).await,
                    Err(_) => {}
                }
                tokio::time::sleep(SETTLE).await;
                while let Some(Some((message, _))) = news.next().now_or_never() {
                    incarnations.hear(message);
                }
                if let Ok(mut links) = list(&handle).await {
                    incarnations.number(&mut links);
                    sender.send_if_modified(|known| std::mem::replace(known, links) != *known);
                }
            }
            connection.abort();
        });
        Ok(receiver)
    }

    fn of(message: LinkMessage, addresses: &[AddressHeader]) -> Option<Self> {
        let (index, flags) = (message.header.index, message.header.flags);
        let is_routed = forwarded(&message).any(|family| {
            addresses.iter().any(|own| {
                (own.index, own.family, own.scope) == (index, family, AddressScope::Universe)
            })
        });
        let (mut name, mut mac, mut bridged, mut vlan) = (None, None, None, None);
        let (mut carrier_changes, mut mtu) = (0, 0);
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(found) => name = Some(found),
                LinkAttribute::Address(bytes) => {
                    mac = <[u8; 6]>::try_from(bytes).ok().map(MacAddr::from)
                }
                LinkAttribute::CarrierChanges(count) => carrier_changes = count,
                LinkAttribute::Mtu(bytes) => mtu = bytes,
                LinkAttribute::LinkInfo(infos) => {
                    bridged = infos.iter().find_map(is_forwarding);
                    vlan = infos.iter().find_map(vlan_id);
                }
                _ => {}
            }
        }
        let interface =
            Interface { name: name?, index, mac: mac?, is_up: flags.contains(LinkFlags::Up) };
        Some(Self {
            interface,
            has_carrier: flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
            bridged,
            is_routed,
            vlan,
            carrier_changes,
            mtu,
            incarnation: 0,
        })
    }
}

#[derive(Default)]
struct Incarnations {
    /// How often each index has been removed.
    removals: BTreeMap<u32, u32>,
    /// How often notifications have been lost. Any of them may have been of a removal.
    overruns: u32,
}

impl Incarnations {
    fn hear(&mut self, message: NetlinkMessage<RouteNetlinkMessage>) {
        match message.payload {
            // A bridge says the same, in its own family, of a port that only leaves it.
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::DelLink(link))
                if link.header.interface_family == AddressFamily::Unspec =>
            {
                *self.removals.entry(link.header.index).or_default() += 1;
            }
            NetlinkPayload::Overrun(_) => self.overruns += 1,
            _ => {}
        }
    }

    fn number(&mut self, links: &mut [Link]) {
        let mut before = std::mem::take(&mut self.removals);
        for link in links {
            let removals = before.remove(&link.interface.index).unwrap_or_default();
            self.removals.insert(link.interface.index, removals);
            link.incarnation = removals + self.overruns;
        }
    }
}

async fn list(handle: &Handle) -> io::Result<Vec<Link>> {
    let messages: Vec<LinkMessage> =
        handle.link().get().execute().try_collect().await.map_err(io::Error::other)?;
    let mut addresses = Vec::new();
    if messages.iter().flat_map(forwarded).next().is_some() {
        let all = handle.address().get().execute().map_ok(|own| own.header);
        addresses = all.try_collect().await.map_err(io::Error::other)?;
    }
    Ok(messages.into_iter().filter_map(|own| Link::of(own, &addresses)).collect())
}

/// The versions of IP whose packets the host forwards from that interface.
fn forwarded(message: &LinkMessage) -> impl Iterator<Item = AddressFamily> {
    let families = message.attributes.iter().flat_map(|own| match own {
        LinkAttribute::AfSpecUnspec(families) => families.as_slice(),
        _ => &[],
    });
    families.filter_map(|family| match family {
        AfSpecUnspec::Inet(all) => all
            .iter()
            .any(|own| matches!(own, AfSpecInet::DevConf(own) if own.forwarding != 0))
            .then_some(AddressFamily::Inet),
        AfSpecUnspec::Inet6(all) => all
            .iter()
            .any(|own| matches!(own, AfSpecInet6::DevConf(own) if own.forwarding != 0))
            .then_some(AddressFamily::Inet6),
        _ => None,
    })
}

fn is_forwarding(info: &LinkInfo) -> Option<bool> {
    let LinkInfo::PortData(InfoPortData::BridgePort(port)) = info else { return None };
    Some(port.contains(&InfoBridgePort::State(BridgePortState::Forwarding)))
}

fn vlan_id(info: &LinkInfo) -> Option<u16> {
    let LinkInfo::Data(InfoData::Vlan(vlan)) = info else { return None };
    vlan.iter().find_map(|item| if let InfoVlan::Id(id) = item { Some(*id) } else { None })
}
