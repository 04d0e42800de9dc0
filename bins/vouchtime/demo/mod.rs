//! `vouchtime demo`: a chain of real daemons in a private network, or failing that a simulated one.

mod daemons;
mod live;
mod script;
mod simulated;
mod tap;
mod view;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use vouchtime_auth::files::{Length, SECOND};
use vouchtime_daemon::config::Mode;
use vouchtime_linux::lab;
use vouchtime_sim::attack::Attack;
use vouchtime_wire::Span;

use self::view::View;
use crate::capture::Capture;

/// Eight Syncs a second.
const LOG_SYNC_INTERVAL: i8 = -3;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// How many transparent clocks stand between the grandmaster and the slave
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(0..=32))]
    hops: u8,
    /// How statements travel: inline-bls, inline-ed25519, side-channel, or off for plain PTP
    #[arg(long, default_value_t)]
    mode: Mode,
    /// Attack the slave's link for part of the run; --help lists the attacks
    /// [default: origin-time, or none with --json]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = attacks())]
    attack: Option<AttackChoice>,
    /// The time that the attack adds, holds for or lies by, in place of its own
    #[arg(long, value_name = "TIME", requires = "attack")]
    amount: Option<Length<0, { 3600 * SECOND }>>,
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "20s")]
    duration: Length<SECOND, { 86_400 * SECOND }>,
    /// Go on as soon as each stage has been seen; --duration is then only a limit
    #[arg(long)]
    quick: bool,
    /// Override a key of every daemon's configuration; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Write the frames of the slave's link to NAME.pcap, and the roster to NAME.roster.toml
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Print one JSON object a line, and a summary last
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
struct AttackChoice(Option<Attack>);

fn attacks() -> impl TypedValueParser<Value = AttackChoice> {
    let all = Attack::ALL
        .iter()
        .map(|attack| PossibleValue::new(attack.as_str()).help(attack.description()));
    PossibleValuesParser::new(all.chain([PossibleValue::new("none")]))
        .map(|name| AttackChoice(name.parse().ok()))
}

impl Arguments {
    fn attack(&self) -> Option<Attack> {
        self.attack.map_or((!self.json).then_some(Attack::OriginTime), |choice| choice.0)
    }

    /// The earliest start of the attack, and its length.
    fn attack_window(&self) -> (Span, Span) {
        (self.duration.0.times(0.4), self.duration.0.times(0.3))
    }

    /// Without a pin, a chain that leaves out a hop is as good as any.
    fn pinned_path(&self) -> Option<String> {
        let nodes = vouchtime_sim::attack::chain(self.hops.into());
        let names: Vec<&str> =
            nodes[..nodes.len() - 1].iter().map(|(name, _)| name.as_str()).collect();
        (self.attack() == Some(Attack::InsiderBypass))
            .then(|| format!("allowed-paths = [{names:?}]"))
    }
}

/// Fails if the slave never locks.
pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(attack) = arguments.attack() {
        ensure!(
            usize::from(arguments.hops) >= attack.least_hops(),
            "attack {attack} needs --hops {} or more",
            attack.least_hops()
        );
    }
    let mut capture = arguments.capture.as_deref().map(Capture::create).transpose()?;
    let mut view = View::new(arguments);
    let obstacle = match arguments.attack() {
        Some(Attack::ReplayAfterWrap) => Some("a sequenceId takes hours to wrap".into()),
        Some(attack) if arguments.mode == Mode::SideChannel && attack.needs_statements() => {
            Some("the demo's attacker cannot reach the second network".into())
        }
        _ => match lab::enter() {
            Ok(()) => live::run(arguments, &mut capture, &mut view)?.err(),
            Err(forbidden) => Some(forbidden),
        }
        .map(|forbidden| forbidden.to_string()),
    };
    if let Some(obstacle) = obstacle {
        writeln!(
            io::stderr(),
            "Real daemons cannot run this: {obstacle}.\nThe simulator runs the same code instead, in virtual time.\n"
        )?;
        simulated::run(arguments, capture, &mut view)?;
    } else if let Some(capture) = capture {
        capture.finish()?;
    }
    view.finish()
}
