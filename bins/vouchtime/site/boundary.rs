//! Signed boundary clocks. Each has a folder in the site that it takes its time from, and one in the
//! site that it serves. A link from the first to the second makes them one folder to copy.

use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use vouchtime_auth::Name;
use vouchtime_daemon::Program;
use vouchtime_daemon::config::DOWNSTREAM_FOLDER;

use super::folder::{CONFIG_FILE, shown};

pub(super) const UPSTREAM_EXAMPLE: &str = include_str!("../../../configs/boundary-clock.toml");
pub(super) const DOWNSTREAM_EXAMPLE: &str =
    include_str!("../../../configs/boundary-clock-downstream.toml");

#[derive(clap::Args)]
pub(super) struct Upstreams {
    /// The folder of another site's boundary clock, which is to be a grandmaster of this one; repeat for more
    #[arg(long, value_name = "FOLDER")]
    upstream: Vec<PathBuf>,
}

/// A boundary clock of another site.
#[derive(Clone)]
pub(super) struct Upstream {
    pub(super) name: Name,
    folder: PathBuf,
}

impl Upstreams {
    /// `site` is the folder of the site that they are to serve.
    pub(super) fn check(&self, site: &Path) -> Result<Vec<Upstream>> {
        let check = |folder: &PathBuf| {
            ensure!(
                Program::of(&folder.join(CONFIG_FILE), &[]) == Some(Program::BoundaryClock),
                "it is not a boundary clock's folder: make one with `vouchtime site add SITE --boundary-clock NAME`"
            );
            let whole = folder.canonicalize()?;
            ensure!(
                whole.parent() != site.canonicalize().ok().as_deref(),
                "it is of this very site, and has to serve another"
            );
            ensure!(
                !folder.join(DOWNSTREAM_FOLDER).exists(),
                "it serves a site already: remove its link `{DOWNSTREAM_FOLDER}` first"
            );
            let name = whole.file_name().unwrap_or_default().to_string_lossy().parse()?;
            Ok(Upstream { name, folder: folder.clone() })
        };
        self.upstream
            .iter()
            .map(|own| {
                check(own).with_context(|| format!("cannot use --upstream {}", own.display()))
            })
            .collect()
    }
}

impl Upstream {
    /// Links it to its folder in `site`, and returns what to tell the user.
    pub(super) fn join(&self, site: &Path) -> Result<String> {
        let (link, target) = (self.folder.join(DOWNSTREAM_FOLDER), site.join(self.name.as_str()));
        let make = || {
            // One that leads nowhere is left of a site that has been removed.
            link.is_symlink().then(|| std::fs::remove_file(&link)).transpose()?;
            symlink(relative(&self.folder.canonicalize()?, &target.canonicalize()?), &link)
        };
        make().with_context(|| {
            format!(
                "{} is enrolled, but cannot be linked: copy {} to {}",
                self.name,
                target.display(),
                link.display()
            )
        })?;
        Ok(format!(
            "vouchtime-boundary-clock --config {} -i eth0 -i eth1    # copy that folder with `cp -rL` or `scp -r`",
            shown(&self.folder.join(CONFIG_FILE))
        ))
    }
}

/// The way from one folder to another, so that the two sites can be moved together.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    from.components()
        .skip(shared)
        .map(|_| Component::ParentDir)
        .chain(to.components().skip(shared))
        .collect()
}

/// What is left to do for a new boundary clock whose folder is `folder`.
pub(super) fn next_step(folder: &Path) -> String {
    format!(
        "vouchtime site init NEXT-SITE --upstream {} --slave NAME    # or `site add`",
        shown(folder)
    )
}
