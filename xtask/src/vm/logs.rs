//! What the programs of one run printed, with the guest's uptime at each line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::truth::SECOND;

/// The hosts that scenarios have. A log is named after its host, with an ending if there are more.
const HOSTS: [&str; 5] = ["ref", "gm", "tc", "slave", "other"];

pub(super) struct Entry {
    /// In nanoseconds, and good to 10 ms.
    pub(super) moment: i64,
    pub(super) text: String,
    /// Null unless the line is JSON.
    pub(super) json: Value,
}

pub(super) struct Logs {
    /// When the scenario's own time began.
    pub(super) zero: i64,
    /// What the scenario did to the hosts.
    pub(super) acts: Vec<Entry>,
    pub(super) programs: BTreeMap<String, Vec<Entry>>,
}

impl Logs {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let zero: i64 = fs::read_to_string(folder.join("zero"))?.trim().parse()?;
        let mut logs = Self { zero: zero * SECOND, acts: Vec::new(), programs: BTreeMap::new() };
        for file in fs::read_dir(folder)?.flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name == "acts" {
                logs.acts = entries(&file.path())?;
            } else if HOSTS.iter().any(|host| name.split('.').next() == Some(host)) {
                logs.programs.insert(name, entries(&file.path())?);
            }
        }
        Ok(logs)
    }

    pub(super) fn lines(&self, log: &str) -> &[Entry] {
        self.programs.get(log).map_or(&[], Vec::as_slice)
    }

    /// A daemon's lines of one kind.
    pub(super) fn events<'a>(
        &'a self,
        log: &str,
        event: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a Entry> + use<'a> {
        self.lines(log).iter().filter(move |entry| entry.json["event"] == event)
    }

    /// A moment in the scenario's own seconds.
    pub(super) fn second(&self, moment: i64) -> f64 {
        (moment - self.zero) as f64 / SECOND as f64
    }
}

fn entries(path: &Path) -> Result<Vec<Entry>> {
    let entry = |line: &str| {
        let (uptime, text) = line.split_once(' ')?;
        Some(Entry {
            moment: (uptime.parse::<f64>().ok()? * SECOND as f64) as i64,
            text: text.into(),
            json: serde_json::from_str(text).unwrap_or_default(),
        })
    };
    let text = fs::read_to_string(path)?;
    text.lines()
        .map(entry)
        .collect::<Option<_>>()
        .with_context(|| format!("{} is damaged", path.display()))
}
