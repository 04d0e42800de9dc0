//! Our daemons against other people's programs. A tool that is missing is a failure.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use vouchtime_linux::lab;

use crate::{cargo, output_of, succeed};

/// All nodes read one clock, so the right offset is zero. A clock that added nothing for its
/// residence, or a UTC offset gone wrong, is far beyond this.
const MAX_MEDIAN_OFFSET_NS: i64 = 25_000;
const SAMPLES: usize = 11;
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn run() -> Result<()> {
    succeed(&mut cargo("build --quiet --locked --bins"))?;
    let programs = std::env::current_exe()?.parent().context("xtask has no folder")?.to_owned();
    let dir = tempfile::tempdir()?;
    lab::enter()?;
    let lab = Lab { programs, dir: dir.path().into() };
    lab.tshark_decodes_the_demo()?;

    let chain = [("gm", "tc1-in"), ("tc1-out", "tc2-in"), ("tc2-out", "pmu1")]
        .map(|(a, b)| (a.into(), b.into()));
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(lab::cable(&chain))?;
    let nodes = "--grandmaster gm --transparent-clock tc1 --transparent-clock tc2 --slave pmu1";
    output_of(
        lab.program("vouchtime").args(["site", "init"]).arg(&lab.dir).args(nodes.split(' ')),
    )?;
    lab.ptp4l_follows_a_signed_chain()?;
    lab.a_plain_chain_follows_ptp4l()
}

struct Lab {
    programs: PathBuf,
    dir: PathBuf,
}

/// A process that ends with its handle.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Lab {
    fn program(&self, name: &str) -> Command {
        lab::command(self.programs.join(name))
    }

    fn daemon(&self, role: &str, node: &str, arguments: &str) -> Command {
        let mut command = self.program(&format!("vouchtime-{role}"));
        command.arg("--config").arg(self.dir.join(node).join("node.toml"));
        command
            .args("--json --set clock.steer=none --set ptp.log-sync-interval=-3".split(' '))
            .args(arguments.split(' '));
        command
    }

    /// A ptp4l that never touches the clock, nor the sockets of one that runs on the host.
    fn ptp4l(&self, interface: &str, settings: &str) -> Result<Command> {
        // Debian puts it where an ordinary user's PATH does not look.
        let installed =
            Some("/usr/sbin/ptp4l").filter(|path| Path::new(path).exists()).unwrap_or("ptp4l");
        let program = std::env::var_os("PTP4L").unwrap_or(installed.into());
        let version = output_of(Command::new(&program).arg("-v"))
            .context("this needs Debian's package linuxptp")?;
        let dir = self.dir.display();
        let mut text = format!(
            "[global]\nfree_running 1\nfreq_est_interval 0\ntime_stamping software\nnetwork_transport L2\n\
             delay_mechanism P2P\nlogSyncInterval -3\nlogAnnounceInterval 0\nsummary_interval -3\n\
             tx_timestamp_timeout 1000\nuse_syslog 0\nuds_address {dir}/ptp4l.socket\n{settings}\n"
        );
        if !version.starts_with('3') {
            text += &format!("uds_ro_address {dir}/ptp4l-ro.socket\n");
        }
        let config = self.dir.join("ptp4l.conf");
        fs::write(&config, text)?;
        let mut command = lab::command(program);
        command.args(["-m", "-i", interface, "-f"]).arg(config);
        Ok(command)
    }

    fn tshark_decodes_the_demo(&self) -> Result<()> {
        let capture = self.dir.join("demo.pcap");
        let demo = "demo --json --quick --duration 60s --hops 16 --set ptp.vlan=5 --capture";
        output_of(self.program("vouchtime").args(demo.split(' ')).arg(&capture))?;
        let count = |filter: &str| {
            let listing =
                output_of(Command::new("tshark").arg("-r").arg(&capture).args(["-Y", filter]));
            anyhow::Ok(listing.context("this needs Debian's package tshark")?.lines().count())
        };
        let (frames, flawed) =
            (count("frame")?, count("_ws.malformed || _ws.expert.severity >= warning")?);
        ensure!(flawed == 0, "tshark finds fault with {flawed} of {frames} frames");
        ensure!(
            count("vlan.id == 5 && vlan.priority == 4 && ptp")? == frames,
            "not every frame is tagged PTP"
        );
        for message_type in [0x0, 0x2, 0x3, 0x8, 0xa, 0xb, 0xc] {
            ensure!(
                count(&format!("ptp.v2.messagetype == {message_type}"))? > 0,
                "no message of type {message_type}"
            );
        }
        ensure!(
            count("ptp.v2.messagetype == 8 && frame.len != 972")? == 0,
            "a 16-hop Follow_Up is not 972 bytes"
        );
        println!(
            "tshark decodes all {frames} frames of a tagged 16-hop demo, and none is malformed"
        );
        Ok(())
    }

    fn ptp4l_follows_a_signed_chain(&self) -> Result<()> {
        let _chain = [
            quietly(self.daemon("grandmaster", "gm", "-i gm"))?,
            quietly(self.daemon("transparent-clock", "tc1", "-i tc1-in -i tc1-out"))?,
            quietly(self.daemon("transparent-clock", "tc2", "-i tc2-in -i tc2-out"))?,
        ];
        let offset = |line: &str| {
            line.split_once("master offset")?.1.split_whitespace().next()?.parse().ok()
        };
        check_offsets("ptp4l behind our signed chain", self.ptp4l("pmu1", "slaveOnly 1")?, offset)
    }

    fn a_plain_chain_follows_ptp4l(&self) -> Result<()> {
        let _chain = [
            quietly(self.ptp4l("gm", "priority1 1")?)?,
            quietly(self.daemon(
                "transparent-clock",
                "tc1",
                "-i tc1-in -i tc1-out --set security.mode=off",
            ))?,
            quietly(self.daemon(
                "transparent-clock",
                "tc2",
                "-i tc2-in -i tc2-out --set security.policy=monitor",
            ))?,
        ];
        let offset = |line: &str| serde_json::from_str::<Value>(line).ok()?["offset_ns"].as_i64();
        let slave = self.daemon("slave", "pmu1", "-i pmu1 --set security.mode=off");
        check_offsets("our plain and monitoring clocks behind ptp4l", slave, offset)
    }
}

fn start(command: &mut Command) -> Result<Running> {
    let program = command.get_program().to_owned();
    command.spawn().map(Running).with_context(|| format!("cannot start {program:?}"))
}

fn quietly(mut command: Command) -> Result<Running> {
    start(command.stdout(Stdio::null()))
}

/// Runs a slave until it has printed enough offsets, and judges their median.
fn check_offsets(what: &str, mut slave: Command, offset: fn(&str) -> Option<i64>) -> Result<()> {
    let mut slave = start(slave.stdout(Stdio::piped()))?;
    let (output, (sender, received)) = (slave.0.stdout.take().context("no pipe")?, mpsc::channel());
    thread::spawn(move || {
        BufReader::new(output)
            .lines()
            .map_while(Result::ok)
            .filter_map(|line| offset(&line))
            .try_for_each(|offset| sender.send(offset))
    });
    let deadline = Instant::now() + PATIENCE;
    let next = |_| received.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    let mut offsets: Vec<i64> = (0..SAMPLES)
        .map(next)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{what} measured no time"))?;
    offsets.sort();
    let median = offsets[SAMPLES / 2];
    ensure!(median.abs() <= MAX_MEDIAN_OFFSET_NS, "{what}: the offsets are {offsets:?} ns");
    println!("{what}: median offset {median} ns over {SAMPLES} samples");
    Ok(())
}
