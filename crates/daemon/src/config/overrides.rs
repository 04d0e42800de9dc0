//! `--set KEY=VALUE`.

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

/// Sets a dotted key. A number picks from a list, from 0, as in `port.0.neighbours`; the
/// one after the last adds to it.
pub(super) fn apply(table: &mut Table, assignment: &str) -> Result<()> {
    let (key, text) =
        assignment.split_once('=').context("expected KEY=VALUE, such as clock.steer=none")?;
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
    *slot = value(text);
    Ok(())
}

/// A bare word is a string.
pub(super) fn value(text: &str) -> Value {
    text.trim().parse().unwrap_or_else(|_| Value::String(text.trim().into()))
}
