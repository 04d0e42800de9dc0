//! Running the programs, and reading what they print.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

pub(crate) const VOUCHTIME: &str = env!("CARGO_BIN_EXE_vouchtime");

pub(crate) fn vouchtime(arguments: &str, dir: &Path) -> Output {
    Command::new(VOUCHTIME).args(arguments.split_whitespace()).current_dir(dir).output().unwrap()
}

pub(crate) fn stdout(output: &Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout.clone()).unwrap()
}

/// The message of a run that failed as it should: with status 1, and so with no panic.
pub(crate) fn failure(output: &Output) -> String {
    let message = String::from_utf8(output.stderr.clone()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    message
}

/// The JSON lines of a run.
pub(crate) struct Lines(pub(crate) Vec<Value>);

impl Lines {
    pub(crate) fn of(output: &Output) -> Self {
        Self(
            String::from_utf8_lossy(&output.stdout)
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        )
    }

    pub(crate) fn events(&self, event: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line["event"] == event).collect()
    }

    pub(crate) fn summary(&self) -> &Value {
        self.0.last().filter(|line| line["event"] == "summary").expect("a summary comes last")
    }
}

/// A demo on real daemons that goes on as soon as each stage has been seen.
pub(crate) fn live_demo(arguments: &str) -> Lines {
    let output =
        vouchtime(&format!("demo --json --quick --duration 90s {arguments}"), Path::new("/"));
    stdout(&output);
    let lines = Lines::of(&output);
    assert_eq!(lines.summary()["network"], "veth", "{}", String::from_utf8_lossy(&output.stderr));
    lines
}

pub(crate) fn int(line: &Value, field: &str) -> i64 {
    line[field].as_i64().unwrap_or_else(|| panic!("no {field} in {line}"))
}
