//! Network interfaces by name.

use vouchtime_wire::MacAddr;

/// An interface of this network namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// As `ip link` shows it.
    pub name: String,
    /// The kernel's index.
    pub index: u32,
    /// Its address.
    pub mac: MacAddr,
    /// Whether it has been set up.
    pub is_up: bool,
}

impl Interface {
    /// Every interface that has an Ethernet address.
    pub fn all() -> Vec<Self> {
        let ethernet = |found: pnet::datalink::NetworkInterface| {
            Some(Self {
                is_up: found.is_up(),
                mac: found.mac?,
                index: found.index,
                name: found.name,
            })
        };
        pnet::datalink::interfaces().into_iter().filter_map(ethernet).collect()
    }

    /// The interface with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().into_iter().find(|interface| interface.name == name)
    }
}
