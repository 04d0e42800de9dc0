//! Opens the sockets and reads the keys of NTP and NTS. That needs privileges and can fail, so it
//! is done before the daemon is confined, whereas the threads may start only afterwards.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use rand::RngExt;

use vouchtime_linux::{TimedSocket, datagram_socket};
use vouchtime_nts::Limiter;
use vouchtime_nts::exchange::Referral;
use vouchtime_service::host::system_rng;

use super::client::NtsClient;
use super::exchange::Exchanger;
use super::files::{self, Certificate, nts_trust};
use super::shared::{Rosters, Shared, Tell};
use super::threads::{Serving, start_checks, start_servers};
use crate::config::Config;
use crate::descriptors::ClientShares;
use crate::host::{raw_now, setcap};
use crate::program::Program;
use crate::schema::ntp::PerSecond;

/// [`Prepared::new`], or for a transparent clock a function that prepares nothing.
pub(crate) type Prepare = fn(&Config, &mut Vec<String>) -> Result<Prepared>;
/// Starts the threads, and returns what the servers share if there are any. Only [`Prepared::new`]
/// names the threads' code, so a program that never calls it has no TLS in it.
pub(crate) type Start = Box<dyn FnOnce(Tell, Rosters) -> Result<Option<Arc<Shared>>>>;

#[derive(Default)]
pub(crate) struct Prepared {
    pub(crate) start: Option<Start>,
    /// Where broadcasts come in. The driver reads it itself.
    pub(crate) receiver: Option<TimedSocket>,
    /// What is served where, for the log.
    pub(crate) notices: Vec<String>,
}

fn bind<T>(
    key: &str,
    program: Program,
    at: SocketAddr,
    open: fn(SocketAddr) -> io::Result<T>,
) -> Result<T> {
    open(at).map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => format!("run `{}`", setcap(program)),
            _ => format!("stop what else is there, or change {key}"),
        };
        anyhow::anyhow!("cannot listen on {at} ({error}): {remedy}")
    })
}

fn limiter(rates: [PerSecond; 2]) -> Result<Limiter> {
    let [in_all, each] = rates.map(|rate| rate.0 as u32);
    Ok(Limiter::new(in_all, each, system_rng()?.random(), raw_now()))
}

/// Reads every file that the configuration names, to see that a daemon could.
pub(crate) fn check_files(config: &Config) -> Result<()> {
    if config.file.nts.listen.is_some() && !config.is_template() {
        Certificate::load(config.tls_files())?;
    }
    clients(config).map(drop)
}

fn clients(config: &Config) -> Result<Vec<NtsClient>> {
    let nts = &config.file.nts;
    if nts.servers.0.is_empty() {
        return Ok(Vec::new());
    }
    let (file, with_system) = config.nts_roots();
    let trust = nts_trust(file.as_deref(), with_system)?;
    let client = |server| NtsClient::new(server, trust.clone(), nts.any_date);
    nts.servers.0.iter().cloned().map(client).collect()
}

fn serving(config: &Config, address: SocketAddr, warnings: &mut Vec<String>) -> Result<Serving> {
    let ntp = &config.file.ntp;
    let socket = bind("ntp.listen", config.program(), address, datagram_socket)?;
    let own = socket.local_addr()?;
    let exchanger =
        config.file.nts.listen.map(|at| exchanger(config, at, own, warnings)).transpose()?;
    let cookie_file = config.state_folder().join(files::COOKIE_FILE);
    let shared = Arc::new(Shared::new(files::cookie_keys(&cookie_file, warnings)?));
    let limiter = limiter([ntp.max_rate, ntp.client_rate])?;
    Ok(Serving { shared, cookie_file, socket, limiter, serves_plain: ntp.plain, exchanger })
}

/// `own` is where we serve NTP.
fn exchanger(
    config: &Config,
    address: SocketAddr,
    own: SocketAddr,
    warnings: &mut Vec<String>,
) -> Result<Exchanger> {
    let nts = &config.file.nts;
    let (asked, share) = (nts.max_connections.0 as usize, ClientShares::of(config).key_exchange);
    if share < asked {
        warnings.push(format!("the limit on open files leaves room for {share} key exchanges at once, not nts.max-connections: raise `ulimit -n` or LimitNOFILE"));
    }
    let listener = bind("nts.listen", config.program(), address, vouchtime_linux::stream_listener)?;
    // A client looks for NTP where it exchanged keys, unless it is told otherwise.
    let is_elsewhere = !own.ip().is_unspecified() && own.ip() != address.ip();
    let host = nts.ntp_server.clone().or(is_elsewhere.then(|| own.ip().to_string()));
    Ok(Exchanger {
        listener,
        certificate: Certificate::load(config.tls_files())?,
        referral: Referral { host, port: own.port() }.into(),
        limiter: limiter([nts.max_rate, nts.client_rate])?,
        max_connections: asked.min(share),
        timeout: nts.timeout.0.as_duration(),
    })
}

impl Prepared {
    pub(crate) fn new(config: &Config, warnings: &mut Vec<String>) -> Result<Self> {
        let serving = config.ntp_address().map(|at| serving(config, at, warnings)).transpose()?;
        let clients = clients(config)?;
        let interval = config.file.nts.interval.0;
        let receive = |at| bind("ntp.receive", config.program(), at, datagram_socket);
        let receiver = config.file.ntp.receive.map(receive).transpose()?;
        let receiver = receiver.map(TimedSocket::new).transpose()?;
        let mut notices = Vec::new();
        if let Some(Serving { socket, exchanger, .. }) = &serving {
            notices.push(format!("serving NTP on {}", socket.local_addr()?));
            let at = exchanger.as_ref().map(|own| own.listener.local_addr()).transpose()?;
            notices.extend(at.map(|at| format!("serving NTS key exchanges on {at}")));
        }
        let shared = serving.as_ref().map(|own| own.shared.clone());
        let start = move |tell, rosters| {
            serving.map_or(Ok(()), |serving| start_servers(serving, &tell))?;
            start_checks(clients, interval, &tell, rosters).map(|()| shared)
        };
        Ok(Self { start: Some(Box::new(start)), receiver, notices })
    }
}
