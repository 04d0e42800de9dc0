//! The socket on which `pmc -u` and its like read the data sets. Each datagram is one Management
//! message, and the answers go to the socket that it came from. The node changes nothing for any.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{self, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::net::UnixDatagram;
use vouchtime_wire::MAX_MESSAGE_LEN;

/// What the kernel has room for.
const MAX_PATH_LEN: usize = 107;

pub(crate) struct Management {
    socket: UnixDatagram,
    /// The same, since tokio cannot send to an address that has no path.
    sender: net::UnixDatagram,
    path: PathBuf,
}

pub(crate) struct Query {
    pub(crate) message: Vec<u8>,
    from: SocketAddr,
}

impl Management {
    /// Makes the socket, for the daemon's user and group. The time matters more, so a failure is only
    /// a warning, and only to one who has asked for the socket.
    pub(crate) fn open(
        (path, is_given): (PathBuf, bool),
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let opened = Self::bind(&path);
        if let Some(error) = opened.as_ref().err().filter(|_| is_given) {
            warnings.push(format!(
                "pmc cannot reach this daemon at management.socket, {}: {error:#}",
                path.display()
            ));
        }
        opened.ok()
    }

    fn bind(path: &Path) -> Result<Self> {
        // pmc sends each further request to wherever the last answer came from.
        let path = std::path::absolute(path)?;
        ensure!(
            path.as_os_str().len() <= MAX_PATH_LEN,
            "a socket's path has at most {MAX_PATH_LEN} bytes"
        );
        if let Ok(found) = path.symlink_metadata() {
            ensure!(found.file_type().is_socket(), "a file that is no socket is there");
            let is_stale = net::UnixDatagram::unbound()?
                .connect(&path)
                .is_err_and(|own| own.kind() == ErrorKind::ConnectionRefused);
            ensure!(is_stale, "another daemon has it");
            fs::remove_file(&path).context("cannot remove the old one")?;
        }
        let sender = net::UnixDatagram::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o660))?;
        sender.set_nonblocking(true)?;
        Ok(Self { socket: UnixDatagram::from_std(sender.try_clone()?)?, sender, path })
    }

    /// Waits for a request. It is safe to cancel.
    pub(crate) async fn next(&self) -> io::Result<Query> {
        let mut buffer = [0; MAX_MESSAGE_LEN];
        let (length, from) = self.socket.recv_from(&mut buffer).await?;
        Ok(Query { message: buffer[..length].into(), from: from.into() })
    }

    /// Returns a warning if the client's socket is closed to us. One that does not read loses its answers.
    pub(crate) fn answer(&self, query: &Query, answers: &[Vec<u8>]) -> Option<String> {
        let sent =
            answers.iter().try_for_each(|own| self.sender.send_to_addr(own, &query.from).map(drop));
        sent.is_err_and(|own| own.kind() == ErrorKind::PermissionDenied).then(|| {
            "cannot answer pmc, whose own socket this user may not write to: run it after `umask 0`, or as the daemon's user".into()
        })
    }
}

impl Drop for Management {
    fn drop(&mut self) {
        // If it stays, the next start replaces it.
        let _ = fs::remove_file(&self.path);
    }
}
