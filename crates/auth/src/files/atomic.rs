//! Writes that a kill or a power cut leaves either undone or done.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Writes a file that must not exist yet. It has `mode` from its first moment.
pub fn create(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    staged(path, mode, text)?.persist_noclobber(path)?;
    File::open(folder_of(path))?.sync_all()
}

/// Writes a file, in place of any that is there.
pub fn replace(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    staged(path, mode, text)?.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn staged(path: &Path, mode: u32, text: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder_of(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}
