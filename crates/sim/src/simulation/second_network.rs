//! The network that datagrams take. Every node is on it, and every attacker hears all of it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rand::RngExt;
use vouchtime_clock::Datagram;

use super::Simulation;
use super::queue::{Happening, Input};
use crate::network::exponential;

pub(super) fn address(node: usize) -> SocketAddr {
    (Ipv4Addr::from(0x0a00_0000 + node as u32), 1).into()
}

impl Simulation {
    pub(super) fn send_datagram(&mut self, from: usize, Datagram { to, bytes }: Datagram) {
        let IpAddr::V4(ip) = to.ip() else { return };
        let (to, model) = ((u32::from(ip) & 0xff_ffff) as usize, self.scenario.file.second_network);
        let mut copies = vec![bytes];
        for (_, tap) in &mut self.taps {
            copies = copies
                .into_iter()
                .flat_map(|bytes| tap.intercept_datagram(self.now, bytes))
                .collect();
        }
        for bytes in copies {
            if self.hosts[from].is_jammed
                || self.hosts[to].is_jammed
                || self.rng.random_bool(model.loss().0)
            {
                continue;
            }
            let at = self.now + model.delay().0 + exponential(model.jitter().0, &mut self.rng);
            self.queue
                .push(at, Happening::Delivery(to, Input::Datagram { from: address(from), bytes }));
        }
    }
}
