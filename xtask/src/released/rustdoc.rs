//! Rustdoc's JSON of a library, with the items that have moved to another of our crates.
//!
//! Of an item that is re-exported from another crate, the JSON has only a reference, and
//! cargo-semver-checks would report it as removed. Copied in, it is compared in full like any other.
//! So is a struct that has become an alias of a generic one there.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// More than the ids that any one crate's file uses.
const IDS_PER_CRATE: u64 = 10_000_000;

/// The JSON of the crate `name`, joined with that of each crate in `folder` that it re-exports from.
pub(super) fn with_moved_items(folder: &Path, name: &str) -> Result<Value> {
    let file_of = |name: &str| folder.join(format!("{name}.json"));
    let read = |name: &str| -> Result<Value> {
        let bytes = fs::read(file_of(name)).with_context(|| format!("there is no crate {name}"))?;
        Ok(serde_json::from_slice(&bytes)?)
    };
    let mut library = read(name)?;
    let mut joined = vec![name.to_owned()];
    loop {
        let source = reexports(&library)
            .filter_map(|id| library["paths"][id.to_string()]["path"][0].as_str())
            .find(|source| !joined.iter().any(|own| own == source) && file_of(source).exists());
        let Some(source) = source.map(str::to_owned) else { break };
        join(&mut library, read(&source)?, joined.len() as u64 * IDS_PER_CRATE);
        joined.push(source);
    }
    disown_macros(&mut library, name);
    resolve_aliases(&mut library);
    Ok(library)
}

/// Puts its struct in the place of each alias that leaves no parameter open.
fn resolve_aliases(library: &mut Value) {
    let aliases =
        entries(&library["index"]).filter_map(|(id, item)| Some((id.clone(), aliased(item)?)));
    for (id, target) in Vec::from_iter(aliases) {
        let Some(mut inner) =
            library["index"].get(target.to_string()).map(|own| own["inner"].clone())
        else {
            continue;
        };
        if let Some(own) = inner.get_mut("struct").filter(|_| target >= IDS_PER_CRATE) {
            own["generics"]["params"] = Value::Array(Vec::new());
            library["index"][&id]["inner"] = inner;
            library["paths"][&id]["kind"] = "struct".into();
        }
    }
}

fn aliased(item: &Value) -> Option<u64> {
    let alias = &item["inner"]["type_alias"];
    let is_closed =
        item["visibility"] == "public" && alias["generics"]["params"].as_array()?.is_empty();
    alias["type"]["resolved_path"]["id"].as_u64().filter(|_| is_closed)
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn entries_mut(map: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    map.as_object_mut().into_iter().flatten()
}

/// The id of what each `pub use` or alias names.
fn reexports(library: &Value) -> impl Iterator<Item = u64> {
    let public = entries(&library["index"]).filter(|(_, item)| item["visibility"] == "public");
    public.filter_map(|(_, item)| item["inner"]["use"]["id"].as_u64().or_else(|| aliased(item)))
}

/// Adds the items of `source` as the library's own, with `offset` added to their ids. They are in
/// none of its modules, so only a re-export makes one public.
fn join(library: &mut Value, mut source: Value, offset: u64) {
    renumber(&mut source, &|id| id + offset);
    let root = source["root"].as_u64().unwrap_or_default() + offset;
    source["index"][root.to_string()]["inner"]["module"]["is_crate"] = false.into();
    for table in ["index", "paths"] {
        for (id, entry) in entries_mut(&mut source[table]) {
            // Crate 0 is the file's own.
            if let Some(other) = entry["crate_id"].as_u64().filter(|id| *id != 0) {
                entry["crate_id"] = (other + offset).into();
            }
            library[table][id] = entry.take();
        }
    }
    for (id, entry) in entries_mut(&mut source["external_crates"]) {
        let id = id.parse::<u64>().unwrap_or_default() + offset;
        library["external_crates"][id.to_string()] = entry.take();
    }

    // Each reference to an item that is now here is led to it.
    let mut own = HashMap::new();
    let mut foreign = Vec::new();
    for (id, entry) in entries(&library["paths"]) {
        let Ok(id) = id.parse::<u64>() else { continue };
        let name = (&entry["kind"], &entry["path"]);
        if entry["crate_id"] == 0 {
            own.insert(name, id);
        } else {
            foreign.push((id, name));
        }
    }
    let moved: HashMap<u64, u64> =
        foreign.into_iter().filter_map(|(id, name)| Some((id, *own.get(&name)?))).collect();
    for (_, item) in entries_mut(&mut library["index"]) {
        change_ids(&mut item["inner"], &|id| moved.get(&id).copied().unwrap_or(id));
    }
}

fn renumber(library: &mut Value, new: &dyn Fn(u64) -> u64) {
    for (_, item) in entries_mut(&mut library["index"]) {
        ["id", "inner", "links"].into_iter().for_each(|field| change_ids(&mut item[field], new));
    }
    for table in ["index", "paths"] {
        let renumbered: Map<String, Value> = entries_mut(&mut library[table])
            .filter_map(|(id, entry)| Some((new(id.parse().ok()?).to_string(), entry.take())))
            .collect();
        library[table] = renumbered.into();
    }
}

/// Within an item's `inner` and `links`, every number is an id.
fn change_ids(value: &mut Value, new: &dyn Fn(u64) -> u64) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(|value| change_ids(value, new)),
        Value::Object(fields) => fields.values_mut().for_each(|value| change_ids(value, new)),
        _ => {
            if let Some(id) = value.as_u64() {
                *value = new(id).into();
            }
        }
    }
}

/// The tool finds a macro by its name alone. So one that came with another crate keeps its name
/// only if the library's root re-exports it.
fn disown_macros(library: &mut Value, name: &str) {
    let item = |id: &Value| &library["index"][id.to_string()];
    let at_root = item(&library["root"])["inner"]["module"]["items"].as_array();
    let reexported: Vec<Value> =
        at_root.into_iter().flatten().map(|id| item(id)["inner"]["use"]["id"].clone()).collect();
    for (_, item) in entries_mut(&mut library["index"]) {
        let is_joined = item["id"].as_u64() >= Some(IDS_PER_CRATE);
        if is_joined && item["inner"].get("macro").is_some() && !reexported.contains(&item["id"]) {
            item["attrs"] = Value::Array(Vec::new());
            item["name"] = format!("not_in_{name}_{}", item["id"]).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_moved_item_is_copied_in_with_its_parts_and_a_macro_only_if_it_is_re_exported() {
        let old = json!({
            "root": 0,
            "index": {
                "0": {"id": 0, "inner": {"module": {"items": [1]}}},
                "1": {"id": 1, "visibility": "public", "inner": {"use": {"id": 2}}},
            },
            "paths": {"2": {"crate_id": 7, "kind": "struct", "path": ["new", "Moved"]}},
        });
        let new = json!({
            "root": 0,
            "index": {
                "0": {"id": 0, "inner": {"module": {"items": [1, 3]}}},
                "1": {"id": 1, "name": "Moved", "inner": {"struct": {"fields": [2]}}},
                "2": {"id": 2, "name": "field"},
                "3": {"id": 3, "name": "left_behind", "inner": {"macro": ""}},
            },
            "paths": {"1": {"crate_id": 0, "kind": "struct", "path": ["new", "Moved"]}},
        });
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("old.json"), old.to_string()).unwrap();
        fs::write(folder.path().join("new.json"), new.to_string()).unwrap();

        let library = with_moved_items(folder.path(), "old").unwrap();
        let item = |id: &Value| &library["index"][id.to_string()];
        let moved = item(&item(&json!(1))["inner"]["use"]["id"]);
        let field = item(&moved["inner"]["struct"]["fields"][0]);
        assert_eq!([&moved["name"], &field["name"]], ["Moved", "field"]);
        assert!(!library.to_string().contains("left_behind"));
    }
}
