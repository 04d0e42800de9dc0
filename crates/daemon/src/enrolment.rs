//! A node's keys and roster, and the stored version below which it believes no roster.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use vouchtime_auth::files::{self, FileError, FormatV1};
use vouchtime_auth::{AuthorityPublicKey, NodeKeys, Roster, SiteId};
use vouchtime_clock::Credentials;

use crate::config::{Config, Mode};

/// Whether loading may change the node's state file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// For a check.
    ReadOnly,
    /// For a daemon: a newer roster's version is stored.
    Update,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct State {
    format: FormatV1,
    site: SiteId,
    roster_version: u64,
}

/// Loads and cross-checks the node's files. There are none in plain PTP.
pub fn credentials(
    config: &Config,
    access: Access,
    warnings: &mut Vec<String>,
) -> Result<Option<Credentials>> {
    if config.file.security.mode == Mode::Off {
        return Ok(None);
    }
    let paths = config.paths();
    let keys =
        NodeKeys::load(&paths.key).map_err(|error| explain("key file", &paths.key, error))?;
    if paths.key.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        warnings
            .push(format!("others can read the key file: run `chmod 600 {}`", paths.key.display()));
    }
    let pinned = AuthorityPublicKey::load(&paths.authority)
        .map_err(|error| explain("authority's key", &paths.authority, error))?;
    let roster = Roster::load(&paths.roster, pinned)
        .map_err(|error| explain("roster", &paths.roster, error))?;

    let (key, listing, role) = (paths.key.display(), paths.roster.display(), config.role());
    let member = roster
        .holder_of(&keys)
        .with_context(|| format!("the keys in {key} are not in the roster {listing}"))?;
    ensure!(
        member.roles.contains(&role),
        "the roster does not allow {} to be a {role}",
        member.name
    );
    if let Some(name) = config
        .pinned_names()
        .find(|name| roster.members().iter().all(|member| member.name != **name))
    {
        bail!("the configuration pins {name}, which is not in the roster {listing}");
    }

    let stored = stored_version(&paths.state, &roster)?;
    if let Some(stored) = stored.filter(|stored| *stored > roster.version()) {
        bail!(
            "the roster {listing} is version {}, but this node has seen version {stored}: copy the current roster there",
            roster.version()
        );
    }
    if access == Access::Update
        && stored != Some(roster.version())
        && let Err(error) = store_version(&paths.state, &roster)
    {
        let state = paths.state.display();
        warnings.push(format!("cannot write {state} ({error}), so an older roster would not be noticed: set node.state to a writable path"));
    }
    Ok(Some(Credentials { member: member.clone(), roster: roster.into(), keys: keys.into() }))
}

fn explain(what: &str, path: &Path, error: FileError) -> anyhow::Error {
    let path = path.display();
    match error {
        FileError::Io(error) if error.kind() == io::ErrorKind::NotFound => anyhow!(
            "the {what} {path} does not exist: copy this node's whole folder from its site, or make a site with \
             `vouchtime site init DIR --grandmaster gm --slave pmu1`"
        ),
        FileError::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            anyhow!("this user may not read the {what} {path}: run `sudo chown \"$USER\" {path}`")
        }
        other => anyhow!("cannot use the {what} {path}: {other}"),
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

/// Replaces the file in one step, so that a power cut leaves the old one or the new.
fn store_version(path: &Path, roster: &Roster) -> Result<()> {
    let state = State { format: FormatV1, site: roster.site(), roster_version: roster.version() };
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    write!(
        file,
        "# The newest roster that this node has seen. It refuses an older one.\n{}",
        toml::to_string(&state)?
    )?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(std::fs::File::open(folder)?.sync_all()?)
}
