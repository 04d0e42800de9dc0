//! The released programs and today's, behind one interface, so that a check can swap them.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use vouchtime_linux::lab;

use super::checkout;
use crate::command::{cargo, output_of, succeed};
use crate::running::Running;
use crate::site;

/// How long a condition may take to come about on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// There are no examples. To ask for them gives the dependencies the features that `cargo test`
/// has built them with.
const BUILD: &str = "build --quiet --locked --workspace --examples --bin vouchtime \
    --bin vouchtime-grandmaster --bin vouchtime-transparent-clock --bin vouchtime-slave";

fn output_folder() -> PathBuf {
    checkout::folder().join("programs")
}

/// Builds the programs of both versions.
pub(super) fn build() -> Result<()> {
    succeed(cargo(BUILD).args(["--bin", "vouchtime-boundary-clock"]))?;
    // The cryptography is in dependencies, so the rest is fast enough unoptimised.
    let packages = checkout::libraries()?.into_iter().chain(["vouchtime".into()]);
    let unoptimised =
        packages.map(|name| format!("--config=profile.dev.package.{name}.opt-level=0"));
    succeed(checkout::released_cargo(&output_folder(), BUILD).args(unoptimised))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Released,
    Today,
}

impl Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Released => "released",
            Self::Today => "today",
        })
    }
}

impl Version {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Released => Self::Today,
            Self::Today => Self::Released,
        }
    }

    pub(super) fn program(self, name: &str, dir: &Path, arguments: &str) -> Result<Command> {
        let mut command = match self {
            Self::Released => lab::command(output_folder().join("debug").join(name)),
            Self::Today => site::program(name)?,
        };
        command.current_dir(dir).args(arguments.split_whitespace());
        Ok(command)
    }

    /// `vouchtime` with these arguments, in `dir`.
    pub(super) fn tool(self, dir: &Path, arguments: &str) -> Result<Command> {
        self.program("vouchtime", dir, arguments)
    }

    /// What `vouchtime` prints, if it succeeds.
    pub(super) fn run(self, dir: &Path, arguments: &str) -> Result<String> {
        output_of(&mut self.tool(dir, arguments)?)
    }

    /// Requires `vouchtime` to end with an error of its own, which has this word in it.
    pub(super) fn refuses(self, dir: &Path, arguments: &str, word: &str) -> Result<()> {
        let output = self.tool(dir, arguments)?.output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.code() == Some(1) && error.contains(word),
            "{self}: `vouchtime {arguments}` should fail with {word:?}, and gave {}: {error}",
            output.status
        );
        Ok(())
    }

    /// The JSON lines that `vouchtime` prints, whatever its exit status.
    pub(super) fn json(self, dir: &Path, arguments: &str) -> Result<Vec<Value>> {
        let output = self.tool(dir, arguments)?.arg("--json").output()?;
        let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let lines: Vec<Value> = lines.collect::<Result<_, _>>()?;
        ensure!(
            !lines.is_empty(),
            "{self}: `vouchtime {arguments}` printed nothing but: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(lines)
    }

    /// Starts a node of the site in `dir`, at eight Syncs a second and on a virtual clock.
    pub(super) fn daemon(self, dir: &Path, node: &str, arguments: &str) -> Result<Running> {
        let (role, own) = match node {
            "gm" => ("grandmaster", "--set grandmaster.listen=0s"),
            "pmu1" => ("slave", "--set clock.virtual.offset=3s --set clock.virtual.drift=40ppm"),
            _ => ("transparent-clock", ""),
        };
        let arguments = format!(
            "--json --config {node}/node.toml --set clock.steer=virtual \
             --set ptp.log-sync-interval=-3 {own} {arguments}"
        );
        let mut daemon =
            Running::start(self.program(&format!("vouchtime-{role}"), dir, &arguments)?)?;
        daemon.line_with(r#""event":"started""#).with_context(|| format!("{self}: {node}"))?;
        Ok(daemon)
    }

    /// A node's status, once `is_wanted` holds of it.
    pub(super) fn status_when(
        self,
        dir: &Path,
        node: &str,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(|| {
            let status = self.json(dir, &format!("status --config {node}/node.toml"))?.remove(0);
            ensure!(is_wanted(&status), "{self}: {node} stays at {status}");
            Ok(status)
        })
    }
}

/// Tries until it succeeds, or returns the last error.
pub(super) fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(200)),
            result => return result,
        }
    }
}

/// The JSON lines of a released command, once today's has been seen to say the same.
pub(super) fn agreed(dir: &Path, arguments: &str) -> Result<Vec<Value>> {
    let released = Version::Released.json(dir, arguments)?;
    let today = Value::from(Version::Today.json(dir, arguments)?);
    let expected = Value::from(released.clone());
    ensure!(
        says_all_of(&today, &expected),
        "`vouchtime {arguments}` gave\n{expected}\nand today gives\n{today}"
    );
    Ok(released)
}

/// The released `site show` gives a roster's dates, which are TAI, as if they were UTC.
fn corrected(key: &str, released: &Value) -> Value {
    let date = released.as_u64().filter(|_| ["valid_from", "valid_until"].contains(&key));
    date.map_or(released.clone(), |date| date.saturating_sub(37).into())
}

/// Equality, except that today's objects may have further fields.
fn says_all_of(today: &Value, released: &Value) -> bool {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            released.iter().all(|(key, released)| {
                today.get(key).is_some_and(|own| says_all_of(own, &corrected(key, released)))
            })
        }
        (Value::Array(today), Value::Array(released)) => {
            today.len() == released.len()
                && today.iter().zip(released).all(|(today, released)| says_all_of(today, released))
        }
        _ => today == released,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn today_may_add_a_field_but_may_drop_or_change_nothing() {
        let released = json!([{"keys": [{"name": "gm"}]}]);
        assert!(says_all_of(&json!([{"keys": [{"name": "gm", "new": 1}]}]), &released));
        for today in
            [json!([]), json!([{}]), json!([{"keys": []}]), json!([{"keys": [{"name": 1}]}])]
        {
            assert!(!says_all_of(&today, &released), "{today}");
        }
    }
}
