//! A clock that is either ptp4l or ours, from one and the same configuration of ptp4l. Each has a host
//! of its own, and pmc is all that looks at either.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use vouchtime_linux::lab::Host;

use super::offset::near;
use crate::command::output_of;
use crate::network::{ip, tool};
use crate::running::Running;
use crate::site::program;

const PATIENCE: Duration = Duration::from_secs(90);

/// What ptp4l needs on veth, where it must not touch the host's clock.
const ON_VETH: &str = "[global]\nfree_running 1\ntime_stamping software\ntx_timestamp_timeout 1000\nuse_syslog 0\n\
    neighborPropDelayThresh 20000000\n";

/// Ours have clocks of their own. A master's is 5 ms ahead, so that an offset of zero would prove nothing.
pub(super) const AHEAD: &str = "clock.steer=virtual clock.virtual.offset=5ms";
pub(super) const AHEAD_NS: i64 = 5_000_000;
pub(super) const WRONG: &str =
    "clock.steer=virtual clock.virtual.offset=3s clock.virtual.drift=40ppm";

/// A host whose interfaces are `eth0` and so on.
pub(super) struct Place {
    host: Host,
    interfaces: Vec<String>,
    folder: TempDir,
}

/// The addresses of station `station` on link `link`: IPv4, IPv6 and Ethernet.
pub(super) fn addresses(link: u8, station: u8) -> [String; 3] {
    [
        format!("192.168.{link}.{station}"),
        format!("fd00:{link}::{station}"),
        format!("02:00:00:00:{link:02}:{station:02}"),
    ]
}

impl Place {
    /// Takes these ends of cables, each as a station of a link.
    pub(super) fn new(ends: &[(&str, u8, u8)]) -> Result<Self> {
        let interfaces = Vec::from_iter((0..ends.len()).map(|index| format!("eth{index}")));
        for (&(end, link, station), name) in ends.iter().zip(&interfaces) {
            ip(&format!("link set dev {end} down"))?;
            ip(&format!("link set dev {end} name {name} address {}", addresses(link, station)[2]))?;
        }
        let moved = ends
            .iter()
            .zip(&interfaces)
            .map(|(own, name)| (&**name, Some(Ipv4Addr::new(192, 168, own.1, own.2))));
        let host = Host::new(&Vec::from_iter(moved))?;
        for (&(_, link, station), name) in ends.iter().zip(&interfaces) {
            host.within(|| {
                ip(&format!("address add {}/64 dev {name} nodad", addresses(link, station)[1]))
            })??;
        }
        Ok(Self { host, interfaces, folder: tempfile::tempdir()? })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts ptp4l with `config`, or with `ours` our daemon for its import, with those settings.
    pub(super) fn start(&self, config: &str, ours: Option<&str>) -> Result<Twin<'_>> {
        let version =
            output_of(tool("ptp4l").arg("-v")).context("this needs Debian's package linuxptp")?;
        let (file, socket) = (self.path("ptp4l.conf"), self.path("socket"));
        let read_only = if version.starts_with('3') {
            String::new()
        } else {
            format!("uds_ro_address {}.ro\n", socket.display())
        };
        fs::write(
            &file,
            format!("{config}\n{ON_VETH}uds_address {}\n{read_only}", socket.display()),
        )?;
        let ports = self.interfaces.iter().flat_map(|own| ["-i", own]);
        let mut command = tool("ptp4l");
        if let Some(settings) = ours {
            let text = output_of(program("vouchtime")?.arg("import").arg(&file).args(ports))?;
            let table: toml::Table = text.parse()?;
            fs::write(self.path("node.toml"), text)?;
            command = program(&format!(
                "vouchtime-{}",
                table["node"]["role"].as_str().context("no role")?
            ))?;
            command
                .arg("--config")
                .arg(self.path("node.toml"))
                .args(settings.split_whitespace().flat_map(|own| ["--set", own]));
        } else {
            command.args(["-m", "-f"]).arg(&file).args(ports);
        }
        Ok(Twin { process: self.host.within(|| Running::start(command))??, place: self })
    }

    /// Captures all that comes and goes there.
    pub(super) fn capture(&self) -> Result<Running> {
        let mut dumpcap = tool("dumpcap");
        dumpcap.args(["-q", "-a", "duration:300", "-w"]).arg(self.path("capture.pcapng"));
        dumpcap.args(self.interfaces.iter().flat_map(|own| ["-i", own]));
        let mut dumpcap = self
            .host
            .within(|| Running::start(dumpcap))?
            .context("this needs Debian's package tshark")?;
        dumpcap.next("the capture's start", |line| line.starts_with("File:").then_some(()))?;
        Ok(dumpcap)
    }

    /// Ends the capture, and has tshark look at it. Some message must match `expected`.
    pub(super) fn judge(&self, dumpcap: Running, expected: &str) -> Result<String> {
        dumpcap.stop()?;
        let count = |filter: &str| {
            let filter = format!("ptp && !icmp && !icmpv6 && ({filter})");
            let shown = output_of(
                tool("tshark").arg("-r").arg(self.path("capture.pcapng")).args(["-Y", &filter]),
            )?;
            anyhow::Ok((shown.lines().count(), shown))
        };
        let (flawed, shown) = count("_ws.malformed || _ws.expert.severity >= warning")?;
        ensure!(flawed == 0, "tshark finds fault with:\n{shown}");
        let found = count(expected)?.0;
        ensure!(found > 0, "tshark finds no message with {expected}");
        Ok(format!("tshark finds no fault, and {found} messages of the kind"))
    }
}

pub(super) struct Twin<'a> {
    process: Running,
    place: &'a Place,
}

impl Twin<'_> {
    /// Each field of the answer to a GET, by pmc with these `flags`. A later port's replaces an earlier one's.
    pub(super) fn get(&self, flags: &str, id: &str) -> Result<BTreeMap<String, String>> {
        let mut pmc = tool("pmc");
        pmc.args(["-u", "-b", "0", "-s"])
            .arg(self.place.path("socket"))
            .arg("-i")
            .arg(self.place.path("pmc"));
        let said = output_of(pmc.args(flags.split_whitespace()).arg(format!("GET {id}")))?;
        let fields = said.lines().filter_map(|line| line.trim().split_once(' '));
        Ok(fields.map(|(name, value)| (name.into(), value.trim().into())).collect())
    }

    /// Waits until it follows the grandmaster with this Ethernet address, and judges its offset.
    pub(super) fn follows(
        &mut self,
        flags: &str,
        grandmaster: &str,
        expected: i64,
    ) -> Result<String> {
        let digits = grandmaster.replace(':', "");
        let identity = format!("{}.fffe.{}", &digits[..6], &digits[6..]);
        let (deadline, mut offsets) = (Instant::now() + PATIENCE, Vec::<(String, i64)>::new());
        while Instant::now() < deadline {
            let status = self.get(flags, "TIME_STATUS_NP").unwrap_or_default();
            let field = |name: &str| status.get(name).cloned().unwrap_or_default();
            let (time, offset) =
                (field("ingress_time"), field("master_offset").parse().unwrap_or(0));
            if field("gmIdentity") != identity || offset == 0 {
                offsets.clear();
            } else if offsets.last().is_none_or(|own| own.0 != time) {
                offsets.push((time, offset));
            }
            if let Some(verdict) = median(&offsets).and_then(|own| near(expected, own).ok()) {
                return Ok(verdict);
            }
            thread::sleep(Duration::from_millis(200));
        }
        median(&offsets).map(|own| near(expected, own)).transpose()?;
        let lines = self.process.unread();
        bail!(
            "it never followed {identity}; its last lines were:\n{}",
            lines[lines.len().saturating_sub(25)..].join("\n")
        )
    }
}

/// That of the last seven.
fn median(offsets: &[(String, i64)]) -> Option<i64> {
    let mut last = offsets.last_chunk::<7>()?.each_ref().map(|own| own.1);
    last.sort();
    Some(last[3])
}
