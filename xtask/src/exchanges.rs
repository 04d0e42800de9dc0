//! How many signed exchanges across routers one core answers.
//!
//! The grandmaster has one core, and a thousand addresses ask it from the other at a steady rate. Each
//! rate is held against what signing alone would allow on this machine, measured in the same run.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use vouchtime_auth::{Roster, Verifier};
use vouchtime_linux::lab::{self, Host};
use vouchtime_wire::record::{EXCHANGE_LEN, ProbeRequest};
use vouchtime_wire::{Body, Flags, Message, PortIdentity, Timestamp};

use crate::footprint::{keep_to_core, usage};
use crate::network::{ip, veth};
use crate::site::{Site, use_release_build};

const TARGET: u32 = 10_000;
const RATES: [u32; 4] = [5_000, TARGET, 12_500, 15_000];
const STEP: Duration = Duration::from_secs(10);
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const CLIENTS: u32 = 1_000;
/// The signature of one answer in so many is checked, since that takes longer than to make it.
const CHECKED: u32 = 64;
/// Ethernet's, IPv4's and UDP's.
const HEADERS: usize = 18 + 20 + 8;

struct Clients {
    mouths: Vec<UdpSocket>,
    /// For Syncs, and for Announces.
    ears: [UdpSocket; 2],
    verifier: Verifier,
    rng: ChaCha20Rng,
}

impl Clients {
    fn new(roster: Roster) -> Result<Self> {
        let ear = |port| {
            let socket = UdpSocket::bind(("0.0.0.0", port))?;
            socket2::SockRef::from(&socket).set_recv_buffer_size(1 << 22)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        let mouths =
            (1..=CLIENTS).map(|own| UdpSocket::bind((Ipv4Addr::from(0x0a01_0000 + own), 0)));
        Ok(Self {
            mouths: mouths.collect::<Result<_, _>>()?,
            ears: [ear(319)?, ear(320)?],
            verifier: Verifier::new(Arc::new(roster), 0, 0),
            rng: ChaCha20Rng::seed_from_u64(1),
        })
    }

    fn ask(&mut self, number: u32) -> Result<()> {
        let mut message = Message::new(
            0,
            PortIdentity::default(),
            number as u16,
            Body::DelayReq(Timestamp::ZERO),
        );
        message.header.flags = Flags::UNICAST;
        message.set_record(
            self.verifier.roster().site().tag(),
            &ProbeRequest { session: [0; 8], nonce: self.rng.random() },
        );
        message.pad_to(EXCHANGE_LEN);
        Ok(self.mouths[(number % CLIENTS) as usize]
            .send_to(&message.encode(), (SERVER, 319))
            .map(drop)?)
    }

    fn verify(&self, bytes: &[u8]) -> Option<()> {
        let message = Message::decode(bytes).ok()?;
        let record = self.verifier.read_sessions(&message).ok()?.pop()?;
        let session = self.verifier.session(message.header.source.clock, record).ok()?;
        self.verifier.probe_reply(&message, &session).ok().map(drop)
    }

    /// Asks so often for a step. Returns how many got both answers, and the longest of each.
    fn load(&mut self, rate: u32) -> Result<(u32, [usize; 2])> {
        let (start, total, mut buffer) = (Instant::now(), rate * STEP.as_secs() as u32, [0; 1_500]);
        let (mut asked, mut counts, mut longest) = (0, [0u32; 2], [0; 2]);
        while start.elapsed() < STEP + Duration::from_millis(50) {
            if asked < total && STEP * asked / total <= start.elapsed() {
                self.ask(asked)?;
                asked += 1;
            }
            for (kind, ear) in self.ears.iter().enumerate() {
                let Ok(length) = ear.recv(&mut buffer) else { continue };
                (counts[kind], longest[kind]) = (counts[kind] + 1, longest[kind].max(length));
                if kind == 1 && counts[kind].is_multiple_of(CHECKED) {
                    self.verify(&buffer[..length])
                        .context("an answer's signature does not hold")?;
                }
            }
        }
        Ok((counts[0].min(counts[1]), longest))
    }
}

/// The time of one bare Ed25519 signature.
fn signing_time() -> Duration {
    use ed25519_dalek::Signer;
    let (key, start) = (ed25519_dalek::SigningKey::from_bytes(&[1; 32]), Instant::now());
    (0..10_000).for_each(|_| _ = std::hint::black_box(key.sign(std::hint::black_box(&[0; 500]))));
    start.elapsed() / 10_000
}

pub(crate) fn run() -> Result<()> {
    use_release_build()?;
    lab::enter()?;
    vouchtime_linux::process::raise_descriptor_limit();
    veth("gm", "router")?;
    for command in [
        "link set lo up",
        "address add 10.0.0.2/24 dev router",
        "route add local 10.1.0.0/16 dev lo",
    ] {
        ip(command)?;
    }
    let (site, host) = (Site::usual()?, Host::new(&[("gm", Some(SERVER))])?);
    host.within(|| ip("route add default via 10.0.0.2"))??;
    keep_to_core(0, 1)?;
    let signing = signing_time();
    let mut server = host.within(|| site.daemon("gm", "gm", "ptp.transport=udp4"))??;
    keep_to_core(0, 0)?;
    server.line_with(r#""state":"master""#)?;
    let mut clients = Clients::new(Roster::load_unpinned(&site.path("roster.toml"))?)?;
    for rate in RATES {
        let before = usage(&server)?.1;
        let (answered, [sync, announce]) = clients.load(rate)?;
        let (resident, busy) = usage(&server).map(|own| (own.0, own.1 - before))?;
        let (share, cost) =
            (f64::from(answered) / f64::from(rate) / STEP.as_secs_f64(), busy / answered.max(1));
        println!(
            "{rate} a second: {:.2} % answered, with {:.0} % of the core; {cost:.1?} each, or {:.1} signatures; {resident} kB resident",
            share * 100.0,
            busy.div_duration_f64(STEP) * 100.0,
            cost.div_duration_f64(signing)
        );
        let (request, answers) = (EXCHANGE_LEN + HEADERS, sync + announce + 2 * HEADERS);
        ensure!(
            answers <= request,
            "the answers have {answers} bytes, and the request only {request}"
        );
        if rate == TARGET {
            println!(
                "  a request has {request} bytes on the wire, and both answers together {answers}"
            );
            ensure!(share >= 0.999, "it does not keep up with {TARGET} a second");
        }
    }
    Ok(())
}
