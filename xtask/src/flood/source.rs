//! The station that floods: what it overhears, and how it sends.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::time::timeout_at;
use vouchtime_linux::{Receiver, Sender, SocketOptions, Stamping, Transport};
use vouchtime_wire::{ClockIdentity, Frame, MacAddr, Message, PRIMARY_MULTICAST};

use super::forgery::{Forger, Kind};
use super::network::{Target, named};

/// So many different messages are sent over and over, and so many of a kind that is live.
const VARIETY: [usize; 2] = [1_000, 16];
/// What is overheard is looked at after so many.
const BATCH: u32 = 20;
/// An IPv4 header with no options, and UDP's.
const IP_AND_UDP: usize = 28;

/// Where it sends, and what hears the true messages that go there.
pub(super) enum Line {
    Frames(Box<Sender<()>>, Box<Receiver>),
    Datagrams(UdpSocket, SocketAddr, UdpSocket),
}

impl Line {
    pub(super) fn to_port(target: Target) -> Result<Self> {
        let mut options = SocketOptions::new(Transport::Ethernet, Stamping::Software);
        options.peer = Some(named(target.neighbour)?.mac);
        let ear = options.open::<()>(&named(target.port)?)?.0.pop().context("no receiver")?;
        Ok(Self::Frames(Sender::open(&named(target.far_end)?)?.into(), ear.into()))
    }

    /// It hears what goes to `listened`, since a clock itself gets a true datagram only once a minute.
    pub(super) fn to_socket(address: SocketAddr, listened: SocketAddr) -> Result<Self> {
        let ear = Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(Protocol::UDP))?;
        ear.bind(&SocketAddr::new(listened.ip(), 0).into())?;
        let mouth = UdpSocket::bind("127.0.0.66:0")?;
        // It does not listen to itself: a load of the source address, a comparison, and two verdicts.
        let program =
            [(0x20, 0, 0, 12), (0x15, 0, 1, 0x7f00_0042), (0x06, 0, 0, 0), (0x06, 0, 0, u32::MAX)];
        ear.attach_filter(
            &program.map(|(code, jt, jf, k)| socket2::SockFilter::new(code, jt, jf, k)),
        )?;
        Ok(Self::Datagrams(mouth, address, ear.into()))
    }

    fn send(&self, payload: &[u8]) -> bool {
        match self {
            Self::Frames(sender, _) => {
                let (destination, source) = (PRIMARY_MULTICAST, MacAddr(2, 6, 6, 6, 6, 6));
                sender
                    .send(&Frame { destination, source, vlan: None, payload }.encode(), None)
                    .is_ok()
            }
            Self::Datagrams(socket, to, _) => socket.send_to(payload, to).is_ok(),
        }
    }

    /// The last true message since it last listened.
    async fn overhear(&mut self) -> Option<Vec<u8>> {
        let (mut last, mut buffer) = (None, [0; 1_500]);
        match self {
            Self::Frames(_, ear) => {
                tokio::task::yield_now().await;
                while let Some(Ok((inbound, _))) =
                    futures_util::FutureExt::now_or_never(ear.receive_timed())
                {
                    last = inbound.packet().map(|own| own.payload.to_vec());
                }
            }
            Self::Datagrams(.., ear) => {
                while let Ok(length) = ear.recv(&mut buffer) {
                    last = buffer.get(IP_AND_UDP..length).map(Vec::from);
                }
            }
        }
        last
    }
}

pub(super) struct Source(Forger);

impl Source {
    /// One that has listened on `interface` for long enough to forge anything for `target`.
    pub(super) async fn listen(interface: &str, target: ClockIdentity) -> Result<Self> {
        let (mut wire, mut heard) = (Receiver::sniff(&named(interface)?)?, Vec::new());
        let until = Instant::now() + Duration::from_millis(1_200);
        while let Ok(received) = timeout_at(until.into(), wire.receive()).await {
            let message = Message::decode(Frame::decode(&received?.frame)?.payload)?;
            // A node ignores what claims to come from itself.
            if message.header.source.clock != target || !message.is_peer_delay() {
                heard.push(message);
            }
        }
        Ok(Self(Forger { heard, rng: ChaCha20Rng::seed_from_u64(1) }))
    }

    /// Sends `rate` a second down each line until it `is_over`, and returns the rate that it reached.
    pub(super) async fn flood(
        &mut self,
        lines: &mut [Line],
        (kind, target, rate): (Kind, ClockIdentity, u32),
        mut is_over: impl FnMut(Duration) -> bool,
    ) -> Result<f64> {
        let is_datagram = matches!(lines, [Line::Datagrams(..)]);
        let forged = (0..VARIETY[0]).map(|_| self.0.forge(kind, target, is_datagram));
        let mut stocks = vec![forged.collect::<Result<Vec<_>>>()?; lines.len()];
        let (start, mut sent) = (Instant::now(), 0u32);
        while !is_over(start.elapsed()) {
            if f64::from(sent) > start.elapsed().as_secs_f64() * f64::from(rate) {
                std::thread::sleep(Duration::from_micros(50));
                continue;
            }
            for (line, stock) in lines.iter_mut().zip(&mut stocks) {
                if kind.is_live()
                    && let Some(heard) = line.overhear().await
                {
                    *stock = (0..VARIETY[1]).map(|_| self.0.follow(kind, &heard)).collect();
                }
                for index in sent..sent + BATCH {
                    let count = stock.len();
                    let message = &mut stock[index as usize % count];
                    if kind == Kind::Identities {
                        message[20..28].copy_from_slice(&self.0.rng.random::<[u8; 8]>());
                    }
                    anyhow::ensure!(line.send(message), "the flood cannot be sent");
                }
            }
            sent += BATCH;
        }
        Ok(f64::from(sent) / start.elapsed().as_secs_f64())
    }
}
