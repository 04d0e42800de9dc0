//! The layout for nodes with one network port each, all on one ordinary switch.
//!
//! Each node talks by unicast to those before and after it, so the time passes every transparent
//! clock in turn, as if they were cabled in a row.

use std::str::FromStr;

use vouchtime_auth::{Name, Role, Site};
use vouchtime_wire::MacAddr;

/// `NAME=MAC`.
#[derive(Clone)]
pub(crate) struct OwnAddress(pub(super) Name, pub(super) MacAddr);

impl FromStr for OwnAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('=').and_then(|(name, mac)| {
            let mac: MacAddr = mac.replace('-', ":").parse().ok()?;
            Some(Self(
                name.parse().ok()?,
                Some(mac).filter(|mac| mac.is_unicast() && !mac.is_zero())?,
            ))
        });
        parsed.ok_or_else(|| {
            "expected a node and its MAC address, such as gm=dc:a6:32:01:02:03".into()
        })
    }
}

/// Each node's `[[port]]` tables, in the roster's order, which is that of the roles.
pub(super) fn ports(site: &Site, own: &[OwnAddress]) -> Vec<String> {
    let members = site.roster.members();
    let given = |node: usize| own.iter().find(|own| own.0 == members[node].name).map(|own| own.1);
    // An identity starts as a locally administered address does. Unlike the board's own, it stays
    // the same when the board is replaced.
    let address = |node: usize| {
        let [a, b, c, d, e, f, ..] = members[node].signer.clock.0;
        given(node).unwrap_or(MacAddr(a, b, c, d, e, f))
    };
    // All grandmasters make one stage and all slaves another; each transparent clock has its own.
    let stages: Vec<usize> = members
        .iter()
        .enumerate()
        .scan(0, |stage, (node, member)| {
            let is_next = node > 0
                && (member.roles != members[node - 1].roles
                    || member.roles == [Role::TransparentClock]);
            *stage += usize::from(is_next);
            Some(*stage)
        })
        .collect();

    let tables = |node: usize| {
        let peers = (0..members.len()).filter(|&peer| stages[peer].abs_diff(stages[node]) == 1);
        let table = |peer: usize| {
            let own = match given(node) {
                Some(_) => String::new(),
                None => format!("\naddress = \"{}\"", address(node)),
            };
            let (name, peer) = (&members[peer].name, address(peer));
            format!(
                "# To {name}, across the switch.\n[[port]]\ninterface = \"eth0\"{own}\npeer = \"{peer}\""
            )
        };
        peers.map(table).collect::<Vec<String>>().join("\n\n")
    };
    (0..members.len()).map(tables).collect()
}

/// An example configuration, with `ports` in place of its own.
pub(super) fn with_ports(example: &str, ports: &str) -> String {
    let mut ports = Some(ports);
    let paragraphs = example.split("\n\n").filter_map(|paragraph| {
        if paragraph.contains("[[port]]") { ports.take() } else { Some(paragraph) }
    });
    paragraphs.collect::<Vec<&str>>().join("\n\n")
}
