//! A row of daemons on veth, ours or ptp4l's.

use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};
use vouchtime_wire::{Codec, Correction, Master, Message, Reader, Timestamp};

use crate::interop::linuxptp::{figure, ptp4l};
use crate::network::veth;
use crate::running::Running;
use crate::site::Site;

pub(crate) struct Chain {
    /// From the grandmaster to the slave.
    pub(crate) nodes: Vec<Running>,
    /// What a ptp4l slave reports of each Sync, since it logs only one offset a second.
    transits: Option<Receiver<i64>>,
    _site: Site,
}

impl Chain {
    /// Of our daemons with these settings, or with none of ptp4l. `label` sets its interfaces apart.
    pub(crate) fn start(label: &str, hops: usize, settings: Option<&str>) -> Result<Self> {
        for link in 0..=hops {
            veth(&format!("{label}-{link}a"), &format!("{label}-{link}b"))?;
        }
        let site = Site::chain(hops)?;
        let monitor = site.path("monitor");
        let socket = settings.is_none().then(|| UnixDatagram::bind(&monitor)).transpose()?;
        let slave = format!("slaveOnly 1\nslave_event_monitor {}", monitor.display());
        let start = |place: usize| {
            let (name, interfaces, role) = match place {
                0 => ("gm".into(), format!("{label}-0a"), "priority1 1"),
                _ if place > hops => ("pmu1".into(), format!("{label}-{hops}b"), &*slave),
                _ => (
                    format!("tc{place}"),
                    format!("{label}-{}b {label}-{place}a", place - 1),
                    "clock_type P2P_TC\npriority1 254",
                ),
            };
            match settings {
                Some(settings) => site.daemon(&name, &interfaces, settings),
                None => ptp4l(&site, &interfaces, role),
            }
        };
        let nodes = (0..hops + 2).map(start).collect::<Result<_>>()?;
        Ok(Self { nodes, transits: socket.map(listen), _site: site })
    }

    pub(crate) fn slave(&mut self) -> &mut Running {
        self.nodes.last_mut().expect("a chain has two ends")
    }

    /// Waits for the slave's first offset.
    pub(crate) fn wait(&mut self) -> Result<()> {
        self.slave().next("an offset", offset).map(drop)
    }

    /// The true errors of its steered clock since the last call, in nanoseconds. The grandmaster and
    /// the slave must both have a virtual clock, and report it.
    pub(crate) fn errors(&mut self) -> Result<Vec<i64>> {
        let ahead = |line: &String| Some(field(line, "clock_ns")? - field(line, "host_ns")?);
        let truth = self.nodes[0]
            .unread()
            .iter()
            .rev()
            .find_map(ahead)
            .context("the grandmaster reports no clock")?;
        Ok(self.slave().unread().iter().filter_map(ahead).map(|own| own - truth).collect())
    }

    /// The slave's raw offsets since the last call, in nanoseconds.
    pub(crate) fn offsets(&mut self) -> Result<Vec<i64>> {
        let lines = self.slave().unread();
        let Some(transits) = &self.transits else {
            return Ok(lines.iter().filter_map(|line| offset(line)).collect());
        };
        let delays: Vec<i64> = lines.iter().filter_map(|line| figure(line, "path delay")).collect();
        let transits: Vec<i64> = transits.try_iter().collect();
        // Each Sync gets the link delay that was logged at about its time.
        let delay = |index: usize| delays.get(index * delays.len() / transits.len());
        let offsets =
            transits.iter().enumerate().map(|(index, transit)| Some(transit - delay(index)?));
        offsets.collect::<Option<_>>().context("ptp4l has logged no delay")
    }
}

pub(crate) fn offset(line: &str) -> Option<i64> {
    figure(line, "master offset").or_else(|| field(line, "offset_ns"))
}

fn field(line: &str, name: &str) -> Option<i64> {
    serde_json::from_str::<serde_json::Value>(line).ok()?[name].as_i64()
}

fn listen(socket: UnixDatagram) -> Receiver<i64> {
    let ((sender, transits), mut buffer) = (mpsc::channel(), [0; 1500]);
    thread::spawn(move || {
        while socket.recv(&mut buffer).is_ok()
            && transit(&buffer).is_none_or(|own| sender.send(own).is_ok())
        {}
    });
    transits
}

/// A Sync's arrival less its origin and correction, from IEEE 1588's SLAVE_RX_SYNC_TIMING_DATA.
fn transit(bytes: &[u8]) -> Option<i64> {
    let message = Message::decode(bytes).ok()?;
    let record = &message.tlvs.iter().find(|tlv| tlv.kind == 0x8004)?.value;
    let at = |start: usize| Some(Reader::new(record.get(start..)?));
    let time = |start| Timestamp::read(&mut at(start)?).ok()?.instant::<Master>();
    let correction = Correction::read(&mut at(22)?).ok()?.span()?;
    (time(34)? - time(12)? - correction).as_nanos().try_into().ok()
}
