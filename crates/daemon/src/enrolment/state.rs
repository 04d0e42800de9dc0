//! The stored version below which a node believes no roster.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use vouchtime_auth::files::{self, FileError, FormatV1};
use vouchtime_auth::{Roster, SiteId};

use super::Access;
use crate::config::Paths;

const FILE: &str = "state.toml";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct State {
    format: FormatV1,
    site: SiteId,
    roster_version: u64,
}

/// Refuses a roster that is older than one seen before.
pub(super) fn admit(
    paths: &Paths,
    roster: &Roster,
    access: Access,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let (stored, version) = (stored_version(&paths.state.join(FILE), roster)?, roster.version());
    ensure!(
        stored <= Some(version),
        "the roster {} is version {version}, but this node has seen version {}: copy the current roster there",
        paths.roster.display(),
        stored.unwrap_or_default()
    );
    if access == Access::Update && stored != Some(version) {
        store(paths, roster, warnings);
    }
    Ok(())
}

/// Time matters more than this, so a failure is only a warning.
pub(super) fn store(paths: &Paths, roster: &Roster, warnings: &mut Vec<String>) {
    let state = State { format: FormatV1, site: roster.site(), roster_version: roster.version() };
    let (path, comment) = (
        paths.state.join(FILE),
        "# The newest roster that this node has seen. It refuses an older one.",
    );
    let text = toml::to_string(&state).map_err(io::Error::other);
    if let Err(error) =
        text.and_then(|text| files::replace(&path, 0o644, &format!("{comment}\n{text}")))
    {
        let path = path.display();
        warnings.push(format!("cannot write {path} ({error}), so after a restart an older roster would not be noticed: set node.state to a writable folder"));
    }
}

fn stored_version(path: &Path, roster: &Roster) -> Result<Option<u64>> {
    let text = match files::read_text(path, 4096) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other,
    };
    let remedy = || {
        format!(
            "cannot use the state file {0} (if the roster is the current one, `rm {0}` mends that)",
            path.display()
        )
    };
    let state: State =
        text.map_err(FileError::from).and_then(|text| files::parse(&text)).with_context(remedy)?;
    if state.site != roster.site() {
        return Err(anyhow!(
            "it belongs to site {}, and the roster to {}",
            state.site,
            roster.site()
        )
        .context(remedy()));
    }
    Ok(Some(state.roster_version))
}
