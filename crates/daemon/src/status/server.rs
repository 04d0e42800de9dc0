//! The status socket and the metrics port. A client costs little, and only for a moment.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Report, metrics};
use crate::config::Config;

const SOCKET: &str = "status.sock";
/// Clients of one listener at once. Further ones wait in the kernel.
const MAX_CLIENTS: usize = 16;
/// A listener takes no more than one client in this time.
const SPACING: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_REQUEST_LEN: usize = 4096;
const MAX_REPORT_LEN: u64 = 1 << 20;

/// Asks the driver for a report.
pub(crate) type Question = oneshot::Sender<Report>;

/// The socket's folder. A socket's path has room for only 107 bytes, so it goes by this handle.
struct Folder(File);

impl Folder {
    fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.0.as_raw_fd()).into()
    }
}

/// The socket's file goes when this is dropped.
pub(crate) struct Listeners {
    folder: Option<Folder>,
    pub(crate) questions: mpsc::Receiver<Question>,
    _tasks: JoinSet<()>,
}

impl Listeners {
    /// Time matters more than the status, so a socket that cannot be made is only a warning.
    pub(crate) async fn open(
        state: &Path,
        metrics: Option<SocketAddr>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let ((ask, questions), mut tasks) = (mpsc::channel(1), JoinSet::new());
        if let Some(address) = metrics {
            let listener = TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}, for metrics.listen"))?;
            let accept = async move || listener.accept().await.map(|(stream, _)| stream);
            tasks.spawn_local(serve(accept, ask.clone(), answer_http));
        }
        let folder = match bind(state) {
            Ok((folder, listener)) => {
                let accept = async move || listener.accept().await.map(|(stream, _)| stream);
                tasks.spawn_local(serve(accept, ask, answer_status));
                Some(folder)
            }
            Err(error) => {
                warnings.push(format!("`vouchtime status` cannot reach this daemon at {} ({error:#}): set node.state to a writable folder of its own", state.join(SOCKET).display()));
                None
            }
        };
        Ok(Self { folder, questions, _tasks: tasks })
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        // If it stays, the next start replaces it.
        let _ = self.folder.as_ref().map(|folder| fs::remove_file(folder.socket()));
    }
}

/// For the daemon's user and group.
fn bind(state: &Path) -> Result<(Folder, UnixListener)> {
    let folder = Folder(File::open(state)?);
    let path = folder.socket();
    ensure!(std::os::unix::net::UnixStream::connect(&path).is_err(), "another daemon has it");
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o660))?;
    Ok((folder, listener))
}

async fn serve<S, F: Future<Output = Result<()>> + 'static>(
    accept: impl AsyncFn() -> io::Result<S>,
    ask: mpsc::Sender<Question>,
    answer: impl Fn(S, mpsc::Sender<Question>) -> F,
) {
    let mut clients = JoinSet::new();
    loop {
        while clients.try_join_next().is_some() {}
        if clients.len() == MAX_CLIENTS {
            clients.join_next().await;
        }
        if let Ok(stream) = accept().await {
            clients.spawn_local(timeout(PATIENCE, answer(stream, ask.clone())));
        }
        sleep(SPACING).await;
    }
}

async fn report(ask: &mpsc::Sender<Question>) -> Result<Report> {
    let (question, answer) = oneshot::channel();
    ask.send(question).await?;
    Ok(answer.await?)
}

async fn answer_status(mut stream: UnixStream, ask: mpsc::Sender<Question>) -> Result<()> {
    let text = serde_json::to_string(&report(&ask).await?)? + "\n";
    Ok(stream.write_all(text.as_bytes()).await?)
}

async fn answer_http(mut stream: TcpStream, ask: mpsc::Sender<Question>) -> Result<()> {
    let (mut bytes, mut length) = ([0; MAX_REQUEST_LEN], 0);
    let is_for_metrics = loop {
        let more = stream.read(&mut bytes[length..]).await?;
        ensure!(more > 0, "the request is cut off, or too long");
        length += more;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..length])?.is_complete() {
            let path = request.path.and_then(|path| path.split('?').next());
            break (request.method, path) == (Some("GET"), Some("/metrics"));
        }
    };
    let (status, kind, body) = if is_for_metrics {
        ("200 OK", metrics::CONTENT_TYPE, metrics::text(report(&ask).await?)?)
    } else {
        ("404 Not Found", "text/plain", "GET /metrics\n".into())
    };
    let length = body.len();
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
    Ok(stream.write_all(response.as_bytes()).await?)
}

impl Report {
    /// Asks the daemon that runs with this configuration.
    pub fn fetch(config: &Config) -> Result<Self> {
        let state = config.state_folder();
        let ask = || -> io::Result<String> {
            let stream =
                std::os::unix::net::UnixStream::connect(Folder(File::open(&state)?).socket())?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let mut text = String::new();
            stream.take(MAX_REPORT_LEN).read_to_string(&mut text).map(|_| text)
        };
        let (socket, role) = (state.join(SOCKET), config.role());
        let socket = socket.display();
        let text = ask().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                anyhow!(
                    "no daemon answers at {socket}: start vouchtime-{role} with this configuration"
                )
            }
            io::ErrorKind::PermissionDenied => {
                anyhow!("this user may not open {socket}: use sudo, or join the daemon's group")
            }
            io::ErrorKind::WouldBlock => {
                anyhow!("the daemon at {socket} does not answer: is it stopped?")
            }
            _ => anyhow!("cannot ask the daemon at {socket}: {error}"),
        })?;
        serde_json::from_str(&text)
            .with_context(|| format!("cannot understand the daemon at {socket}"))
    }
}
