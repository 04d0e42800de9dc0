//! Loads a daemon's TOML configuration, whatever its keys, and applies `--set KEY=VALUE` to it.
//! Paths in a configuration are relative to its folder, so a node's folder can be copied anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

const MAX_FILE_LEN: usize = 1 << 20;

/// The default name of a node's secret keys, beside its configuration.
pub const KEY_FILE: &str = "node.key";
/// The default name of its roster.
pub const ROSTER_FILE: &str = "roster.toml";
/// The default name of its authority's public key.
pub const AUTHORITY_FILE: &str = "authority.pub";
/// Where a package's daemon has its configuration.
pub const SYSTEM_CONFIG: &str = "/etc/vouchtime/node.toml";
/// Where a package's gateway has its own, since a clock may run beside it.
pub const GATEWAY_CONFIG: &str = "/etc/vouchtime/gateway/node.toml";
/// Where a package's key server has its own.
pub const KEY_SERVER_CONFIG: &str = "/etc/vouchtime/key-server/node.toml";
/// A daemon whose configuration is under the first keeps its state under the second.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/vouchtime", "/var/lib/vouchtime"];
const STATE_FOLDER: &str = "state";

/// Reads the file at `path`, and applies each `KEY=VALUE` of `overrides` to it in turn.
///
/// `example` is a good assignment, which is shown to whoever types a bad one. `intercept` sees each
/// assignment first, and returns true for one that it has dealt with itself. A value that may not
/// mean what it seems to adds to `warnings`.
pub fn load<T: DeserializeOwned>(
    path: &Path,
    overrides: &[String],
    example: &str,
    warnings: &mut Vec<String>,
    intercept: impl FnMut(&str) -> Result<bool>,
) -> Result<T> {
    load_with_values(path, overrides, example, warnings, intercept).map(|(file, _)| file)
}

/// Each value that a configuration gives, by its dotted key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values(BTreeMap<String, Value>);

impl Values {
    fn add(&mut self, key: String, value: Value) {
        let below = |part: String| if key.is_empty() { part } else { format!("{key}.{part}") };
        match value {
            Value::Table(table) => {
                table.into_iter().for_each(|(part, own)| self.add(below(part), own))
            }
            Value::Array(list) if list.iter().any(Value::is_table) => {
                list.into_iter()
                    .enumerate()
                    .for_each(|(part, own)| self.add(below(part.to_string()), own));
            }
            value => drop(self.0.insert(key, value)),
        }
    }

    /// The keys that the two do not have alike.
    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.0.keys().chain(other.0.keys());
        keys.filter(|key| self.0.get(*key) != other.0.get(*key)).map(String::as_str).collect()
    }
}

/// As [`load`], and also what it has read, for a daemon that is to see later what has changed.
pub fn load_with_values<T: DeserializeOwned>(
    path: &Path,
    overrides: &[String],
    example: &str,
    warnings: &mut Vec<String>,
    mut intercept: impl FnMut(&str) -> Result<bool>,
) -> Result<(T, Values)> {
    let text = vouchtime_files::read_text(path, MAX_FILE_LEN)
        .with_context(|| format!("cannot read the configuration {}", path.display()))?;
    let explain = |error| match is_linuxptps(&text) {
        true => anyhow!(
            "{0} is a configuration of ptp4l: `vouchtime import {0}` turns it into one of ours",
            path.display()
        ),
        false => anyhow::Error::msg(error),
    };
    let mut file = vouchtime_files::parse_annotated(path, &text).map_err(explain)?;
    let mut table: Table = text.parse()?;
    for assignment in overrides {
        let context = || format!("--set {assignment}");
        if !intercept(assignment).with_context(context)? {
            file = assign(&mut table, assignment, example).with_context(context)?;
        }
    }
    let (table, mut values) = (Value::Table(table), Values::default());
    warnings.extend(misreadings(&table));
    values.add(String::new(), table);
    Ok((file, values))
}

/// Each of linuxptp's files has this section, and none of ours has such a table.
fn is_linuxptps(text: &str) -> bool {
    text.lines().any(|line| line.trim().eq_ignore_ascii_case("[global]"))
}

/// No setting is long enough for anyone to mean months by `m`, so only `M` is warned of.
fn misreadings(value: &Value) -> Vec<String> {
    match value {
        Value::Table(table) => table.values().flat_map(misreadings).collect(),
        Value::Array(list) => list.iter().flat_map(misreadings).collect(),
        Value::String(text) if text.contains('M') => {
            vouchtime_files::misreading(text).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// Applies one `KEY=VALUE` to `table`, and reads the result as a `T`.
///
/// The key is dotted. A number in it picks from a list, from 0, as in `port.0.neighbours`, and the
/// one after the last adds to the list. A value that is not TOML is taken as a string.
pub fn assign<T: DeserializeOwned>(table: &mut Table, setting: &str, example: &str) -> Result<T> {
    let expected = || format!("expected KEY=VALUE, such as {example}");
    let (key, text) = setting.split_once('=').with_context(expected)?;
    let mut parts = key.trim().split('.');
    let empty = || Value::Table(Table::new());
    let mut slot = table.entry(parts.next().unwrap_or_default()).or_insert_with(empty);
    for part in parts {
        if part == "0" && *slot == empty() {
            *slot = Value::Array(Vec::new());
        }
        slot = match slot {
            Value::Table(table) => table.entry(part).or_insert_with(empty),
            Value::Array(list) => {
                let length = list.len();
                if part.parse() == Ok(length) {
                    list.push(empty());
                }
                let item = part.parse().ok().and_then(|index: usize| list.get_mut(index));
                item.with_context(|| {
                    format!("expected a number up to {length} in place of `{part}`")
                })?
            }
            _ => bail!("what stands before `{part}` is a value, not a table"),
        };
    }
    *slot = text.trim().parse().unwrap_or_else(|_| Value::String(text.trim().into()));
    table.clone().try_into().map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
}

/// The folder of a configuration. Each method takes the value of a key, if the key is given.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// Where a node's files are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Paths {
    /// Its first key file. Further ones lie beside it.
    pub key: PathBuf,
    /// The site's roster.
    pub roster: PathBuf,
    /// The public key of the authority that it trusts.
    pub authority: PathBuf,
    /// The one folder that its daemon writes in.
    pub state: PathBuf,
}

impl Folder {
    /// The folder of the configuration at `path`.
    pub fn of(path: &Path) -> Self {
        Self(path.parent().unwrap_or(Path::new("")).into())
    }

    /// Where a path of the configuration leads.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// Where the path of an optional key leads.
    pub fn path(&self, given: &Option<PathBuf>, default: &str) -> PathBuf {
        self.join(given.as_deref().unwrap_or(Path::new(default)))
    }

    /// The one folder that the daemon writes in.
    pub fn state(&self, given: &Option<PathBuf>) -> PathBuf {
        let [system, writable] = SYSTEM_FOLDERS.map(Path::new);
        let folder = std::path::absolute(self.join(".")).unwrap_or_default();
        match folder.strip_prefix(system) {
            Ok(rest) if given.is_none() => writable.components().chain(rest.components()).collect(),
            _ => self.path(given, STATE_FOLDER),
        }
    }

    /// The node's files, from the keys of those names in its `[node]` table.
    pub fn paths(&self, [key, roster, authority, state]: [&Option<PathBuf>; 4]) -> Paths {
        Paths {
            key: self.path(key, KEY_FILE),
            roster: self.path(roster, ROSTER_FILE),
            authority: self.path(authority, AUTHORITY_FILE),
            state: self.state(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_makes_the_tables_and_lists_on_its_way() {
        let mut table = Table::new();
        let mut set = |text| assign::<Table>(&mut table, text, "a=1").map_err(|e| e.to_string());
        set("port.0.name = eth0").unwrap();
        assert_eq!(set("port.1.id=2"), Ok("port = [{name='eth0'}, {id=2}]".parse().unwrap()));
        assert_eq!(set("port.3.id=2").unwrap_err(), "expected a number up to 2 in place of `3`");
        assert_eq!(set("port").unwrap_err(), "expected KEY=VALUE, such as a=1");
    }

    #[test]
    fn the_state_of_a_packaged_daemon_is_under_var_unless_it_is_given() {
        let state =
            |path, given: Option<&str>| Folder::of(Path::new(path)).state(&given.map(Into::into));
        assert_eq!(state("/etc/vouchtime/b/node.toml", None), Path::new("/var/lib/vouchtime/b"));
        assert_eq!(state(SYSTEM_CONFIG, Some("own")), Path::new("/etc/vouchtime/own"));
        assert_eq!(state("site/gm/node.toml", None), Path::new("site/gm/state"));
    }
}
