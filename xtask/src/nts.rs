//! Leclerc and Bartos's measurements of an NTS server, on ours and on chronyd, over loopback.
//!
//! The servers have one core and the clients another.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rand::SeedableRng;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use vouchtime_linux::lab;
use vouchtime_nts::tls::{self, Trust};
use vouchtime_nts::{Session, exchange};

use crate::chain::offset;
use crate::compare::{figures, quantile};
use crate::footprint::{keep_to_core, usage};
use crate::interop::nts::chronyd_as_server;
use crate::network::{ip, veth};
use crate::running::Running;
use crate::site::{Site, use_release_build};

const STEP: Duration = Duration::from_secs(4);
/// Requests that are out at once, to keep a server busy.
const WINDOW: usize = 32;
/// Key exchanges a second.
const RATES: [u32; 10] = [250, 500, 1000, 1500, 2000, 2500, 3000, 3500, 4000, 5000];
const CLIENTS: u32 = 16;
/// Latency has climbed once its 95th percentile is past this.
const CLIMBED: Duration = Duration::from_millis(20);

struct Server {
    process: Running,
    port: u16,
    tls: Arc<ClientConfig>,
}

impl Server {
    /// Returns an NTS request, which a stateless server answers any number of times, and its port.
    fn exchange(&self) -> Result<(Vec<u8>, u16)> {
        exchange(&self.tls, self.port)
    }

    /// What `work` gives, with how many it did a second and the server's processor time for each.
    fn cost<T>(&self, work: impl FnOnce() -> Result<(u32, T)>) -> Result<(f64, Duration, T)> {
        let (before, began) = (usage(&self.process)?.1, Instant::now());
        let (count, result) = work()?;
        let rate = f64::from(count) / began.elapsed().as_secs_f64();
        Ok((rate, (usage(&self.process)?.1 - before) / count.max(1), result))
    }
}

fn exchange(config: &Arc<ClientConfig>, port: u16) -> Result<(Vec<u8>, u16)> {
    let socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(STEP))?;
    let connection = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
    let (mut stream, mut response) = (StreamOwned::new(connection, socket), Vec::new());
    stream.write_all(&exchange::request())?;
    let (mut part, mut checked) = ([0; 2048], 0);
    while !exchange::is_whole(&response, &mut checked) {
        let length = stream.read(&mut part)?;
        ensure!(length > 0, "the response is cut off");
        response.extend(&part[..length]);
    }
    let (mut session, referral) = Session::new(tls::session_keys(&stream.conn)?, &response)?;
    let request = session.request(&mut rand::rngs::ChaCha20Rng::seed_from_u64(1));
    Ok((request.context("no cookie")?, referral.port))
}

/// Keeps `window` requests out for a step. Returns how many gave the time, and the median wait.
fn requests(request: &[u8], port: u16, window: usize) -> Result<(u32, i64)> {
    let (socket, mut reply, mut waits) = (UdpSocket::bind("127.0.0.1:0")?, [0; 2048], Vec::new());
    socket.connect(("127.0.0.1", port))?;
    socket.set_read_timeout(Some(STEP))?;
    (1..window).try_for_each(|_| socket.send(request).map(drop))?;
    let end = Instant::now() + STEP;
    while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
        socket.send(request)?;
        ensure!(socket.recv(&mut reply)? == request.len() && reply[1] == 1, "a reply has no time");
        waits.push(sent.elapsed().as_nanos() as i64);
    }
    Ok((waits.len() as u32, quantile(waits, 0.5)))
}

/// Starts so many a second for a step. Each one's latency counts from when it was due.
fn exchanges(config: &Arc<ClientConfig>, port: u16, rate: u32) -> Result<(u32, Vec<i64>)> {
    let (start, count) = (Instant::now(), rate * STEP.as_secs() as u32);
    let one = |number: u32| {
        let due = start + STEP * number / count;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        exchange(config, port).map(|_| due.elapsed().as_nanos() as i64)
    };
    let latencies: Result<Vec<Vec<i64>>> = thread::scope(|scope| {
        let client = |first| {
            scope.spawn(move || (first..count).step_by(CLIENTS as usize).map(one).collect())
        };
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        clients
            .into_iter()
            .map(|own| own.join().map_err(|_| anyhow!("a client panicked"))?)
            .collect()
    });
    Ok((count, latencies?.concat()))
}

/// Returns the requests that a whole core would answer in a second, and its rate of key exchanges.
fn measure(name: &str, server: &Server) -> Result<[f64; 2]> {
    let ((nts, port), plain) = (server.exchange()?, [&[0x23][..], &[0; 46], &[1]].concat());
    let [(_, bare), (_, secured)] = [requests(&plain, port, 1)?, requests(&nts, port, 1)?];
    let overhead = (secured - bare) as f64 / bare as f64 * 100.0;
    println!("{name}\n  round trip: {bare} ns plain, {secured} ns with NTS, {overhead:+.1} %");
    let (rate, cost, _) = server.cost(|| requests(&plain, port, WINDOW))?;
    println!("  plain requests: {rate:.0} a second, {cost:.1?} of the server's each");
    let (rate, cost, _) = server.cost(|| requests(&nts, port, WINDOW))?;
    println!("  NTS requests: {rate:.0} a second, {cost:.1?} of the server's each");
    let mut sustained = 0;
    for offered in RATES {
        let (_, cost, latencies) = server.cost(|| exchanges(&server.tls, server.port, offered))?;
        let [median, late] = [0.5, 0.95]
            .map(|share| Duration::from_nanos(quantile(latencies.clone(), share) as u64));
        println!(
            "  {offered} key exchanges a second: {median:.2?}, 95th percentile {late:.2?}; {cost:.1?} of the server's each"
        );
        if late > CLIMBED {
            break;
        }
        sustained = offered;
    }
    Ok([1.0 / cost.as_secs_f64(), sustained.into()])
}

/// Fails unless a core answers half as many requests again as chronyd's, and as many key exchanges.
pub(crate) fn run() -> Result<()> {
    use_release_build()?;
    lab::enter()?;
    ip("link set lo up")?;
    veth("gm", "pmu1")?;
    let site = Site::usual()?;
    let trust = Trust::new(tls::certificates(&fs::read_to_string(site.path("nts-ca.pem"))?)?)?;
    let (tls, fast) = (trust.client(None)?, "ptp.log-sync-interval=-5");
    keep_to_core(0, 1)?;
    let serving =
        "nts.listen=127.0.0.1:4460 ntp.listen=127.0.0.1:1123 ntp.plain=true ntp.local-stratum=1";
    let ours = Server {
        process: site.daemon("gm", "gm", &format!("{serving} {fast}"))?,
        port: 4460,
        tls: tls.clone(),
    };
    let theirs = Server { process: chronyd_as_server(&site)?, port: 4461, tls };
    keep_to_core(0, 0)?;
    let mut slave = site.daemon("pmu1", "pmu1", fast)?;
    slave.line_with(r#""state":"locked""#)?;
    thread::sleep(Duration::from_secs(1));

    let rates = [measure("vouchtime", &ours)?, measure("chronyd", &theirs)?];
    let (request, port) = ours.exchange()?;
    let loads: [(&str, &dyn Fn() -> Result<()>); 3] = [
        ("idle", &|| {
            thread::sleep(STEP);
            Ok(())
        }),
        ("under requests", &|| requests(&request, port, WINDOW).map(drop)),
        ("under key exchanges", &|| exchanges(&ours.tls, ours.port, rates[0][1] as u32).map(drop)),
    ];
    println!("PTP's raw offset from the same grandmaster, at 32 Syncs a second");
    for (name, load) in loads {
        slave.unread();
        (0..4).try_for_each(|_| load())?;
        let offsets: Vec<i64> = slave.unread().iter().filter_map(|line| offset(line)).collect();
        let ([spread, late, median], used) = (figures(&offsets), offsets.len());
        println!(
            "  {name}: {used} samples, spread {spread} ns, 99th percentile {late} ns, median {median} ns"
        );
    }
    let ratio = rates[0][0] / rates[1][0];
    println!("NTS requests for each core, against chronyd: {ratio:.2}");
    ensure!(ratio >= 1.5 && rates[0][1] >= rates[1][1], "that misses its target");
    Ok(())
}
