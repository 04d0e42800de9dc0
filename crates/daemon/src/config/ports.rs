//! What the configuration says of each port's sockets and timestamps. The core has settings of its
//! own for each port, in the same order.

use anyhow::anyhow;
use vouchtime_auth::Role;
use vouchtime_clock::Settings;
use vouchtime_linux::{HARDWARE_ERROR, Stamping, Transport};
use vouchtime_wire::{MacAddr, Span};

use super::loaded::Config;
use crate::host::setcap;
use crate::program::Program;
use crate::schema::hardware::{HardwareKeys, hardware_keys};
use crate::schema::values::Steer;

#[derive(Clone, Debug)]
pub(crate) struct PortPlan {
    pub(crate) role: Role,
    pub(crate) program: Program,
    pub(crate) interface: String,
    /// For people: the interface, and its peer or transport if another port has that too.
    pub(crate) label: String,
    pub(crate) address: Option<MacAddr>,
    pub(crate) peer: Option<MacAddr>,
    pub(crate) transport: Transport,
    pub(crate) vlan: u16,
    pub(crate) dscp: u8,
    pub(crate) multicast_ttl: u8,
    /// Absent for the best that works.
    pub(crate) stamping: Option<Stamping>,
    pub(crate) allows_hardware: bool,
    /// Its PHC may not be the one that carries the node's time, since its link is not to matter.
    pub(crate) only_follows: bool,
    /// How wrong its hardware timestamps can be, beyond what the core is told.
    pub(crate) hardware_error: Span,
    /// Whether its hardware writes into the event messages that it sends, if the driver is not to
    /// say.
    pub(crate) overwrites: Option<bool>,
}

impl PortPlan {
    /// The error for a process that may not open this port's sockets.
    pub(crate) fn lacks_capability(&self) -> anyhow::Error {
        let is_raw = self.transport == Transport::Ethernet;
        let capability = if is_raw { "CAP_NET_RAW" } else { "CAP_NET_BIND_SERVICE" };
        let remedy = setcap(self.program);
        anyhow!("a socket on {} needs the capability {capability}: run `{remedy}`", self.interface)
    }
}

impl Config {
    /// Every port, in the core's order: the plain ones come last.
    pub(crate) fn port_plans(&self) -> Vec<PortPlan> {
        let (clock, ptp) = (&self.file.clock, &self.file.ptp);
        let asked: Option<Stamping> = clock.timestamps.into();
        let stamping = match clock.steer {
            // A virtual clock is made from the host's, so its timestamps must be too.
            Steer::Virtual => asked.filter(|kind| *kind != Stamping::Hardware),
            Steer::Phc if self.role() == Role::Slave => Some(Stamping::Hardware),
            _ => asked,
        };
        let plan = |interface: &str, settings: &Settings, keys: HardwareKeys| PortPlan {
            role: self.role(),
            program: self.program(),
            interface: interface.into(),
            label: interface.into(),
            address: None,
            peer: None,
            transport: ptp.transport().into(),
            dscp: ptp.dscp.map_or(0, |own| own.0 as u8),
            multicast_ttl: ptp.multicast_ttl.map_or(1, |own| own.0 as u8),
            vlan: settings.vlan.map_or(0, |vlan| vlan.id),
            stamping,
            allows_hardware: clock.steer != Steer::Virtual,
            only_follows: false,
            hardware_error: keys.timestamp_error.map_or(HARDWARE_ERROR, |_| Span::ZERO),
            overwrites: keys.overwrites_timestamps,
        };
        let settings = self.bare_settings();
        let ports = self.file.port.iter().enumerate().map(|(index, port)| {
            let name = &port.interface;
            let transport = port.transport(ptp.transport());
            let is_shared =
                self.file.port.iter().any(|own| {
                    own.interface == *name && own.transport(ptp.transport()) != transport
                });
            PortPlan {
                label: match port.peer {
                    Some(peer) => format!("{name}>{}", peer.0),
                    None if is_shared => format!("{name}/{transport}"),
                    None => name.clone(),
                },
                transport: transport.into(),
                // Signatures bind the site's VLAN wherever they go, but a datagram has no tag.
                vlan: if settings.ports[index].is_routed {
                    0
                } else {
                    settings.vlan.map_or(0, |own| own.id)
                },
                address: port.address.map(|address| address.0),
                peer: port.peer.map(|peer| peer.0),
                ..plan(name, &settings, self.hardware_keys(index))
            }
        });
        let plain = self.plain_ports().iter().map(|port| PortPlan {
            transport: port.transport().into(),
            dscp: port.dscp.map_or(0, |own| own.0 as u8),
            multicast_ttl: port.multicast_ttl.map_or(1, |own| own.0 as u8),
            only_follows: self.role() == Role::Slave,
            ..plan(
                &port.interface,
                &port.settings(&settings, MacAddr::zero()),
                hardware_keys!(port),
            )
        });
        ports.chain(plain).collect()
    }

    /// What the core's ports are called. A receiver of broadcasts has one, and no plan for it.
    pub(crate) fn port_labels(&self) -> Vec<String> {
        let labels = self.port_plans().into_iter().map(|port| port.label);
        labels.chain(self.hears_broadcasts().then(|| "ntp".into())).collect()
    }
}
