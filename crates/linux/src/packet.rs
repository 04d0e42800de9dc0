//! PTP frames over AF_PACKET, with the kernel's software timestamps.
//!
//! A port has one socket for each direction. Transmit timestamps are charged to their socket's
//! receive buffer, so on a shared one a flood of frames would cost us our own timestamps.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{BPF_ABS, BPF_H, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use vouchtime_wire::{ETHERTYPE_PTP, MacAddr, PEER_DELAY_MULTICAST, PRIMARY_MULTICAST};

use crate::host::{Converter, Mark};
use crate::{HostReading, Interface, sys};

const ETHERTYPE_VLAN: u16 = 0x8100;
/// The two addresses, after which a tag or the EtherType stands.
const ADDRESSES_LEN: usize = 12;
/// The longest tagged frame, with room for a PRP trailer and a checksum.
const MAX_FRAME_LEN: usize = 1536;
/// Sends that may wait for their timestamps at once. The oldest is given up first.
const MAX_OUTSTANDING: usize = 256;

/// A frame as it was on the wire, with its VLAN tag.
#[derive(Debug)]
pub struct Received {
    /// From the destination address on.
    pub frame: Vec<u8>,
    /// Absent if the kernel took none, or the system clock was stepped while the frame waited.
    pub timestamp: Option<HostReading>,
}

/// The receiving half of a port.
#[derive(Debug)]
pub struct Receiver {
    socket: AsyncFd<OwnedFd>,
    converter: Converter,
    /// From when the queue was last seen empty, so from before every frame that is in it.
    drained: Mark,
}

impl Receiver {
    /// Receives the PTP frames that arrive on an interface.
    pub fn open(interface: &Interface) -> io::Result<Self> {
        let receiver = Self::bind(interface.index, false)?;
        for group in [PRIMARY_MULTICAST, PEER_DELAY_MULTICAST] {
            join(receiver.socket.as_fd(), interface.index, group)?;
        }
        Ok(receiver)
    }

    /// Receives the PTP frames that arrive on an interface, and those that leave it.
    pub fn sniff(interface: &Interface) -> io::Result<Self> {
        Self::bind(interface.index, true)
    }

    fn bind(index: u32, with_outgoing: bool) -> io::Result<Self> {
        let (socket, drained) = (sys::packet_socket()?, Mark::now());
        let fd = socket.as_fd();
        let mut program = ptp_filter(with_outgoing);
        let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        sys::set_option(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, filter)?;
        sys::set_option(fd, libc::SOL_PACKET, libc::PACKET_AUXDATA, 1)?;
        let timestamping = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
        sys::set_option(fd, libc::SOL_SOCKET, sys::SO_TIMESTAMPING_NEW, timestamping)?;
        // Only a socket for every protocol is told the tag. Binding last lets nothing in unfiltered.
        sys::bind(fd, index, libc::ETH_P_ALL as u16)?;
        Ok(Self {
            socket: sys::register(socket, Interest::READABLE)?,
            converter: Converter::new(),
            drained,
        })
    }

    /// Waits for a frame. An error, such as the link going down, does not end the socket.
    pub async fn receive(&mut self) -> io::Result<Received> {
        loop {
            let mut ready = self.socket.readable().await?;
            match read(ready.get_inner().as_fd(), &mut self.converter, &mut self.drained)? {
                Some(received) => return Ok(received),
                None => ready.clear_ready(),
            }
        }
    }
}

fn read(
    fd: BorrowedFd<'_>,
    converter: &mut Converter,
    drained: &mut Mark,
) -> io::Result<Option<Received>> {
    let (mut buffer, mark) = ([0; MAX_FRAME_LEN], Mark::now());
    let (length, ancillary) = match sys::receive(fd, &mut buffer, 0) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            *drained = mark;
            return Ok(None);
        }
        other => other?,
    };
    let timestamp =
        ancillary.timestamp.and_then(|stamp| converter.convert(stamp, drained, &Mark::now()));
    let mut frame = buffer[..length].to_vec();
    if let Some((protocol, control)) = ancillary.vlan.filter(|_| length >= ADDRESSES_LEN) {
        frame.splice(
            ADDRESSES_LEN..ADDRESSES_LEN,
            [protocol, control].into_iter().flat_map(u16::to_be_bytes),
        );
    }
    Ok(Some(Received { frame, timestamp }))
}

/// Passes PTP, whether or not a tag is still in the frame.
fn ptp_filter(with_outgoing: bool) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |width, offset| step(BPF_LD | width | BPF_ABS, offset, 0, 0);
    let jump_if =
        |value: u32, then, otherwise| step(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise);
    let program = [
        load(BPF_W, (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32),
        jump_if(libc::PACKET_OUTGOING.into(), 5, 0),
        load(BPF_H, ADDRESSES_LEN as u32),
        jump_if(ETHERTYPE_VLAN.into(), 0, 1),
        load(BPF_H, ADDRESSES_LEN as u32 + 4),
        jump_if(ETHERTYPE_PTP.into(), 0, 1),
        step(BPF_RET | BPF_K, MAX_FRAME_LEN as u32, 0, 0),
        step(BPF_RET | BPF_K, 0, 0, 0),
    ];
    program[if with_outgoing { 2 } else { 0 }..].to_vec()
}

fn join(fd: BorrowedFd<'_>, index: u32, MacAddr(a, b, c, d, e, f): MacAddr) -> io::Result<()> {
    let request = libc::packet_mreq {
        mr_ifindex: index as libc::c_int,
        mr_type: libc::PACKET_MR_MULTICAST as u16,
        mr_alen: 6,
        mr_address: [a, b, c, d, e, f, 0, 0],
    };
    sys::set_option(fd, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, request)
}

/// The sending half of a port. A `T` leaves with a frame and returns with its timestamp.
#[derive(Debug)]
pub struct Sender<T> {
    socket: AsyncFd<OwnedFd>,
    index: u32,
    state: RefCell<SenderState<T>>,
}

#[derive(Debug)]
struct SenderState<T> {
    converter: Converter,
    /// The kernel numbers the sends that ask for a timestamp; this is its next number.
    next_id: u32,
    outstanding: VecDeque<Outstanding<T>>,
}

#[derive(Debug)]
struct Outstanding<T> {
    id: u32,
    token: T,
    before: Mark,
}

impl<T> Sender<T> {
    /// Sends on an interface.
    pub fn open(interface: &Interface) -> io::Result<Self> {
        let socket = sys::packet_socket()?;
        restart_numbering(socket.as_fd())?;
        let state =
            SenderState { converter: Converter::new(), next_id: 0, outstanding: VecDeque::new() };
        Ok(Self {
            socket: sys::register(socket, Interest::ERROR)?,
            index: interface.index,
            state: state.into(),
        })
    }

    /// Sends a frame, tag and all, without waiting. If the queue is full that is an error.
    pub fn send(&self, frame: &[u8], token: Option<T>) -> io::Result<()> {
        let protocol = frame
            .get(ADDRESSES_LEN..)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |bytes| u16::from_be_bytes(*bytes));
        let Some(token) = token else {
            return sys::send(self.socket.as_fd(), self.index, protocol, frame, 0);
        };
        let (state, before) = (&mut *self.state.borrow_mut(), Mark::now());
        if let Err(error) = sys::send(
            self.socket.as_fd(),
            self.index,
            protocol,
            frame,
            libc::SOF_TIMESTAMPING_TX_SOFTWARE,
        ) {
            // Whether a failed send used up a number depends on where it failed.
            state.outstanding.clear();
            state.next_id = 0;
            return restart_numbering(self.socket.as_fd()).and(Err(error));
        }
        if state.outstanding.len() == MAX_OUTSTANDING {
            state.outstanding.pop_front();
        }
        state.outstanding.push_back(Outstanding { id: state.next_id, token, before });
        state.next_id = state.next_id.wrapping_add(1);
        Ok(())
    }

    /// Waits for the next transmit timestamp. They may come in any order, and some never do.
    pub async fn timestamp(&self) -> io::Result<(T, HostReading)> {
        loop {
            let mut ready = self.socket.ready(Interest::ERROR).await?;
            let Ok(result) =
                ready.try_io(|socket| sys::receive(socket.as_fd(), &mut [], libc::MSG_ERRQUEUE))
            else {
                continue;
            };
            if let Some(matched) = self.state.borrow_mut().claim(&result?.1) {
                return Ok(matched);
            }
        }
    }
}

impl<T> SenderState<T> {
    fn claim(&mut self, ancillary: &sys::Ancillary) -> Option<(T, HostReading)> {
        let index = self.outstanding.iter().position(|send| Some(send.id) == ancillary.id)?;
        let before = self.outstanding[index].before;
        let sent = self.converter.convert(ancillary.timestamp?, &before, &Mark::now())?;
        // An earlier time is a leftover from before the numbering restarted.
        (sent.system >= before.reading.system)
            .then(|| Some((self.outstanding.remove(index)?.token, sent)))?
    }
}

/// The kernel counts from zero whenever `OPT_ID` goes from off to on.
fn restart_numbering(fd: BorrowedFd<'_>) -> io::Result<()> {
    let flags = libc::SOF_TIMESTAMPING_SOFTWARE | libc::SOF_TIMESTAMPING_OPT_TSONLY;
    sys::set_option(fd, libc::SOL_SOCKET, sys::SO_TIMESTAMPING_NEW, flags)?;
    sys::set_option(
        fd,
        libc::SOL_SOCKET,
        sys::SO_TIMESTAMPING_NEW,
        flags | libc::SOF_TIMESTAMPING_OPT_ID,
    )
}
