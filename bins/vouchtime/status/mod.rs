//! `vouchtime status`.

mod gateway;
mod identity;
mod text;
mod watch;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use vouchtime_daemon::config::{Config, SYSTEM_CONFIG};
use vouchtime_daemon::gateway::{Config as GatewayConfig, Report as GatewayReport};
use vouchtime_daemon::identity::{Report as IdentityReport, key_server, proxy};
use vouchtime_daemon::{Program, Report};
use vouchtime_service::config::Folder;
use vouchtime_service::status::fetch;

use crate::{console, json};

/// Whether a report says that all is well, and its paragraphs.
type Words<R> = fn(&R) -> (bool, Vec<Vec<String>>);

/// Which daemon to ask, and how to show its answer.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Daemon {
    /// The configuration that the daemon runs with
    #[arg(short, long, value_name = "FILE", default_value = SYSTEM_CONFIG)]
    config: PathBuf,
    /// Override a key, as for the daemon; only node.state matters here
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    daemon: Daemon,
    /// Keep showing it, with a plot of a clock's offset, until q is pressed
    #[arg(long, conflicts_with = "json")]
    watch: bool,
}

impl Daemon {
    /// Its state folder and its role.
    pub(crate) fn locate(&self) -> Result<(PathBuf, Program)> {
        let (path, set, unsaid) = (&self.config, &self.set, &mut Vec::new());
        Ok(match Program::of(path, set) {
            Some(own @ Program::Gateway) => (GatewayConfig::load(path, set)?.paths().state, own),
            Some(own @ Program::KeyServer) => {
                (key_server::Config::load(path, set, unsaid)?.paths().state, own)
            }
            Some(own @ Program::Proxy) => {
                (proxy::Config::load(path, set, unsaid)?.paths().state, own)
            }
            _ => Config::load(path, set).map(|own| (own.state_folder(), own.program()))?,
        })
    }

    /// The daemon that has to be understood. It may be running on a configuration that has been spoiled since.
    fn program(&self) -> Option<Program> {
        Program::of(&self.config, &self.set).or_else(|| {
            let report: serde_json::Value =
                fetch(&Folder::of(&self.config).state(&None), "it").ok()?;
            report["role"].as_str()?.parse().ok()
        })
    }

    /// Shows it once, or keeps showing it.
    fn present<R: Serialize + DeserializeOwned>(
        &self,
        watch: bool,
        words: Words<R>,
    ) -> Result<ExitCode> {
        if !watch {
            return self.show(words);
        }
        let (state, program) = self.locate()?;
        watch::words(|| {
            fetch(&state, &format!("vouchtime-{program}")).map(|own| join(words(&own).1))
        })
    }

    /// Prints its report, and fails unless that says that all is well.
    fn show<R: Serialize + DeserializeOwned>(&self, words: Words<R>) -> Result<ExitCode> {
        let report: Result<R> = match self.locate() {
            Ok((state, role)) => fetch(&state, &format!("vouchtime-{role}")),
            // A daemon runs on with what it had, and its state is most likely in the usual place.
            Err(error) => {
                let report =
                    fetch(&Folder::of(&self.config).state(&None), "it").map_err(|_| error)?;
                console::remark(
                    "warning: the daemon could not start again with its configuration, as `vouchtime check` shows",
                );
                Ok(report)
            }
        };
        let report = report.inspect_err(|error| {
            if self.json {
                let _ = json::print(
                    &json!({"ok": false, "state": "unreachable", "error": format!("{error:#}")}),
                );
            }
        })?;
        let (is_ok, parts) = words(&report);
        match self.json {
            true => json::print(&report)?,
            false => writeln!(console::Out, "{}", join(parts))?,
        }
        Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn join(parts: Vec<Vec<String>>) -> String {
    Vec::from_iter(parts.iter().filter(|part| !part.is_empty()).map(|part| part.join("\n")))
        .join("\n\n")
}

/// Fails unless all is well.
pub(crate) fn run(Arguments { daemon, watch }: &Arguments) -> Result<ExitCode> {
    match daemon.program() {
        Some(Program::Gateway) => {
            daemon.present(*watch, |own: &GatewayReport| (own.ok, gateway::parts(own)))
        }
        Some(Program::KeyServer | Program::Proxy) => {
            daemon.present(*watch, |own: &IdentityReport| (own.ok, identity::parts(own)))
        }
        _ if *watch => watch::clock(&Config::load(&daemon.config, &daemon.set)?),
        _ => daemon.show(|own: &Report| (own.ok, text::parts(own))),
    }
}
