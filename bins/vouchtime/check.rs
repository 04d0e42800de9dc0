//! `vouchtime check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use vouchtime_auth::files::printable;
use vouchtime_daemon::config::Config;
use vouchtime_daemon::identity::{key_server, proxy};
use vouchtime_daemon::{Access, Enrolment, Program, gateway};

use crate::console;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A node's configuration
    file: PathBuf,
    /// It changes nothing, so that the file can be named as for a daemon
    #[arg(short, long, hide = true)]
    config: bool,
    /// Override a key, as for a daemon; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

const TEMPLATE: &str = "its key file, roster and authority's key are all missing, so no daemon can start with it here: put it in a node's folder from `vouchtime site init`";

/// Interfaces and capabilities are left to the daemon: the file may be meant for another host.
pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let (verdict, warnings) = match Program::of(&arguments.file, &arguments.set) {
        Some(Program::Gateway) => check_gateway(arguments)?,
        Some(Program::KeyServer) => check_key_server(arguments)?,
        Some(Program::Proxy) => check_proxy(arguments)?,
        _ => check_clock(arguments)?,
    };
    console::warn(warnings);
    Ok(writeln!(console::Out, "{}: {verdict}", printable(&arguments.file.to_string_lossy()))?)
}

fn check_clock(arguments: &Arguments) -> Result<(String, Vec<String>)> {
    let config = Config::load(&arguments.file, &arguments.set)?;
    let (halves, mut warnings) = match config.is_template() {
        true => config.validate().map(|warnings| (vec![config], warnings))?,
        false => config.halves(&[])?,
    };
    let verdicts = halves.iter().map(|own| check_half(own, &mut warnings));
    Ok((verdicts.collect::<Result<Vec<String>>>()?.join("; downstream: "), warnings))
}

fn check_half(config: &Config, warnings: &mut Vec<String>) -> Result<String> {
    let role = config.program();
    config.check_other_files()?;
    Ok(if config.is_template() {
        warnings.push(TEMPLATE.into());
        format!("valid settings for a {role}")
    } else if let Some(enrolment) = Enrolment::load(config, Access::ReadOnly, warnings)? {
        let (name, roster) = (enrolment.name(), enrolment.roster());
        format!(
            "valid: {role} {name} of site {}, roster version {}",
            roster.site(),
            roster.version()
        )
    } else {
        format!("valid: a plain {role}")
    })
}

fn check_gateway(arguments: &Arguments) -> Result<(String, Vec<String>)> {
    let config = gateway::Config::load(&arguments.file, &arguments.set)?;
    let mut warnings = config.validate()?;
    config.settings(&mut warnings)?;
    if config.is_template() {
        warnings.push(TEMPLATE.into());
        return Ok(("valid settings for a gateway".into(), warnings));
    }
    let own = config.enrolment(Access::ReadOnly, &mut warnings)?;
    let version = own.gateways().map_or(0, |list| list.keys().version());
    let verdict = format!(
        "valid: gateway {} of site {}, list of gateways version {version}",
        own.name(),
        own.roster().site()
    );
    Ok((verdict, warnings))
}

fn check_key_server(arguments: &Arguments) -> Result<(String, Vec<String>)> {
    let mut warnings = Vec::new();
    let config = key_server::Config::load(&arguments.file, &arguments.set, &mut warnings)?;
    if config.is_template() {
        warnings.push(TEMPLATE.replace("roster", "grant"));
        return Ok(("valid settings for a key server".into(), warnings));
    }
    let store = config.open(&mut warnings)?;
    let (own, epoch) = (store.ledger().key_server(), store.ledger().bulletin().epoch().number);
    Ok((format!("valid: key server {} of site {}, in epoch {epoch}", own.name, own.site), warnings))
}

fn check_proxy(arguments: &Arguments) -> Result<(String, Vec<String>)> {
    let mut warnings = Vec::new();
    let config = proxy::Config::load(&arguments.file, &arguments.set, &mut warnings)?;
    config.validate(&mut warnings)?;
    if config.is_template() {
        warnings.push(TEMPLATE.replace("roster", "grant").replace("site init", "identity join"));
        return Ok(("valid settings for a proxy".into(), warnings));
    }
    let (device, fault) = proxy::load(&config.paths(), &mut warnings)?;
    let own = device.credentials();
    if let Some(fault) = fault {
        anyhow::bail!(fault);
    }
    match own.check_usable() {
        Err(refusal) if own.withdrawal().is_some() => {
            anyhow::bail!("{refusal}: join again with a new invitation")
        }
        usable => warnings.extend(usable.err().map(|own| own.message)),
    }
    let own = own.identity();
    Ok((
        format!("valid: proxy {} of site {}, in epoch {}", own.name, own.site, own.epoch.number),
        warnings,
    ))
}
