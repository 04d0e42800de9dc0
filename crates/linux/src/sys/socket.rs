//! Sockets, and the control messages that carry their timestamps.

use std::io;
use std::mem::{size_of, zeroed};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{c_int, c_uint, socklen_t};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use vouchtime_wire::Span;

use super::check;

/// The variant whose times are 64 bits wide on every architecture. Linux 5.1 and later have it.
pub(crate) const SO_TIMESTAMPING_NEW: c_int = 65;
/// As a control message of `sendmsg`, only the old number works before Linux 6.8.
const SO_TIMESTAMPING_OLD: c_int = 37;

/// A non-blocking raw packet socket. It receives nothing until it is bound to a protocol.
pub(crate) fn packet_socket() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes no pointers.
    let fd = check(unsafe { libc::socket(libc::AF_PACKET, kind, 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Registers a descriptor with tokio.
pub(crate) fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open while it is registered, and this crate
    // never takes it out or swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

pub(crate) fn set_option<T: Copy>(
    fd: BorrowedFd<'_>,
    level: c_int,
    name: c_int,
    value: T,
) -> io::Result<()> {
    let (pointer, length) = ((&raw const value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: the kernel reads `length` bytes from `value`, which outlives the call.
    check(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, pointer, length) }).map(drop)
}

fn link_address(index: u32, protocol: u16) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

pub(crate) fn bind(fd: BorrowedFd<'_>, index: u32, protocol: u16) -> io::Result<()> {
    let address = link_address(index, protocol);
    let (pointer, length) = ((&raw const address).cast(), size_of_val(&address) as socklen_t);
    // SAFETY: the kernel reads `length` bytes from `address`, which outlives the call.
    check(unsafe { libc::bind(fd.as_raw_fd(), pointer, length) }).map(drop)
}

#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Link {
        index: u32,
        protocol: u16,
    },
    Ip(SocketAddr),
    /// The same, from one of our addresses.
    Reply {
        to: SocketAddr,
        from: Option<IpAddr>,
    },
}

/// Sends a frame or a datagram, asking for the transmit timestamps in `timestamping`, if any.
pub(crate) fn send(
    fd: BorrowedFd<'_>,
    to: Destination,
    frame: &[u8],
    timestamping: c_uint,
) -> io::Result<()> {
    let (link, ip);
    let (address, address_len): (*const libc::c_void, socklen_t) = match to {
        Destination::Link { index, protocol } => {
            link = link_address(index, protocol);
            ((&raw const link).cast(), size_of_val(&link) as socklen_t)
        }
        Destination::Ip(to) | Destination::Reply { to, .. } => {
            ip = socket2::SockAddr::from(to);
            (ip.as_ptr().cast(), ip.len())
        }
    };
    let mut control = Control::default();
    if timestamping != 0 {
        control.add(libc::SOL_SOCKET, SO_TIMESTAMPING_OLD, timestamping);
    }
    match to {
        Destination::Reply { from: Some(IpAddr::V4(from)), .. } => {
            let [ipi_spec_dst, ipi_addr] =
                [from.to_bits().to_be(), 0].map(|s_addr| libc::in_addr { s_addr });
            control.add(
                libc::SOL_IP,
                libc::IP_PKTINFO,
                libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr },
            );
        }
        Destination::Reply { from: Some(IpAddr::V6(from)), .. } => {
            let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
            control.add(
                libc::SOL_IPV6,
                libc::IPV6_PKTINFO,
                libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 },
            );
        }
        _ => {}
    }
    let mut data = libc::iovec { iov_base: frame.as_ptr().cast_mut().cast(), iov_len: frame.len() };
    // SAFETY: all zeros is a valid `msghdr`. The buffers that it then points to outlive the call,
    // and the kernel only reads them.
    let sent = unsafe {
        let mut message: libc::msghdr = zeroed();
        message.msg_name = address.cast_mut();
        message.msg_namelen = address_len;
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = control.words.as_mut_ptr().cast();
        message.msg_controllen = control.length as _;
        libc::sendmsg(fd.as_raw_fd(), &message, libc::MSG_DONTWAIT)
    };
    check(sent).map(drop)
}

/// The control messages of one send.
#[derive(Default)]
struct Control {
    words: [u64; 12],
    /// In bytes.
    length: usize,
}

impl Control {
    fn add<T: Copy>(&mut self, level: c_int, kind: c_int, value: T) {
        let size = size_of::<T>() as c_uint;
        // SAFETY: `words` is aligned for a `cmsghdr`, `CMSG_SPACE` keeps `length` so, and the assertion
        // shows that the header and its data are in bounds.
        unsafe {
            let start = self.length;
            self.length += libc::CMSG_SPACE(size) as usize;
            assert!(self.length <= size_of_val(&self.words));
            let header = self.words.as_mut_ptr().byte_add(start).cast::<libc::cmsghdr>();
            ((*header).cmsg_level, (*header).cmsg_type) = (level, kind);
            (*header).cmsg_len = libc::CMSG_LEN(size) as _;
            libc::CMSG_DATA(header).cast::<T>().write_unaligned(value);
        }
    }
}

/// What came with a message.
#[derive(Debug, Default)]
pub(crate) struct Ancillary {
    /// The software timestamp, on `CLOCK_REALTIME`.
    pub(crate) software: Option<Span>,
    /// The hardware timestamp, on the interface's clock.
    pub(crate) hardware: Option<Span>,
    /// Where a datagram came from.
    pub(crate) sender: Option<SocketAddr>,
    /// Our address that a reply is to come from.
    pub(crate) local: Option<IpAddr>,
    /// The TPID and TCI of a tag that the kernel took out of the frame.
    pub(crate) vlan: Option<(u16, u16)>,
    /// The length of each datagram, if the kernel has joined several.
    pub(crate) segment_len: Option<usize>,
    /// Which send a transmit timestamp is for.
    pub(crate) id: Option<u32>,
    /// That timestamp says only that the message has been handed to its interface.
    pub(crate) is_queued: bool,
}

/// Receives one message, cut to `buffer`, and returns its length.
pub(crate) fn receive(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, Ancillary)> {
    let [one] = receive_many(fd, [buffer], flags)?;
    one.ok_or(io::ErrorKind::WouldBlock.into())
}

/// Receives a message into each buffer, as far as there are any, and returns their lengths.
pub(crate) fn receive_many<const N: usize>(
    fd: BorrowedFd<'_>,
    buffers: [&mut [u8]; N],
    flags: c_int,
) -> io::Result<[Option<(usize, Ancillary)>; N]> {
    let mut data =
        buffers.map(|own| libc::iovec { iov_base: own.as_mut_ptr().cast(), iov_len: own.len() });
    let (mut controls, mut names) =
        ([[0u64; 32]; N], [[0u8; size_of::<libc::sockaddr_storage>()]; N]);
    // SAFETY: `mmsghdr` holds only integers and pointers, so all zeros is valid.
    let mut messages: [libc::mmsghdr; N] = unsafe { zeroed() };
    for (((message, data), control), name) in
        messages.iter_mut().zip(&mut data).zip(&mut controls).zip(&mut names)
    {
        let message = &mut message.msg_hdr;
        (message.msg_name, message.msg_namelen) =
            (name.as_mut_ptr().cast(), name.len() as socklen_t);
        (message.msg_iov, message.msg_iovlen) = (data, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(control) as _);
    }
    // SAFETY: the kernel writes only within each message's three buffers, which outlive the call.
    let count = check(unsafe {
        libc::recvmmsg(
            fd.as_raw_fd(),
            messages.as_mut_ptr(),
            N as c_uint,
            flags as _,
            std::ptr::null_mut(),
        )
    })?;
    Ok(std::array::from_fn(|index| {
        let message = messages[..count as usize].get(index)?;
        // SAFETY: the kernel has just filled this one in, and `controls` is still there.
        let found = unsafe { ancillary(&message.msg_hdr) };
        Some((message.msg_len as usize, Ancillary { sender: ip_address(&names[index]), ..found }))
    }))
}

/// # Safety
/// The kernel has written `message` and its control buffer.
unsafe fn ancillary(message: &libc::msghdr) -> Ancillary {
    let mut found = Ancillary::default();
    // SAFETY: the CMSG macros stay within what the kernel wrote, and `payload` checks each length.
    unsafe {
        let mut header = libc::CMSG_FIRSTHDR(message);
        while !header.is_null() {
            match ((*header).cmsg_level, (*header).cmsg_type) {
                (libc::SOL_SOCKET, SO_TIMESTAMPING_NEW) => {
                    let times = payload::<[[i64; 2]; 3]>(header).unwrap_or_default();
                    [found.software, _, found.hardware] = times.map(|[secs, nanos]| {
                        Some(Span::secs(secs) + Span::nanos(nanos))
                            .filter(|time| *time != Span::ZERO)
                    });
                }
                (libc::SOL_PACKET, libc::PACKET_AUXDATA) => {
                    found.vlan = payload::<libc::tpacket_auxdata>(header)
                        .filter(|aux| aux.tp_status & libc::TP_STATUS_VLAN_VALID != 0)
                        .map(|aux| (aux.tp_vlan_tpid, aux.tp_vlan_tci));
                }
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    found.segment_len = payload::<c_int>(header).map(|own| own as usize);
                }
                (libc::SOL_IP, libc::IP_PKTINFO) => {
                    found.local = payload::<libc::in_pktinfo>(header)
                        .map(|info| info.ipi_spec_dst.s_addr.to_ne_bytes().into());
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                    found.local = payload::<libc::in6_pktinfo>(header)
                        .map(|info| info.ipi6_addr.s6_addr.into());
                }
                (libc::SOL_PACKET, PACKET_TX_TIMESTAMP)
                | (libc::SOL_IP, libc::IP_RECVERR)
                | (libc::SOL_IPV6, libc::IPV6_RECVERR) => {
                    const SCM_TSTAMP_SCHED: u32 = 1;
                    let report = payload::<libc::sock_extended_err>(header)
                        .filter(|error| error.ee_origin == libc::SO_EE_ORIGIN_TIMESTAMPING);
                    found.id = report.map(|own| own.ee_data);
                    found.is_queued = report.is_some_and(|own| own.ee_info == SCM_TSTAMP_SCHED);
                }
                _ => {}
            }
            header = libc::CMSG_NXTHDR(message, header);
        }
    }
    found
}

/// Receives a message that fills `buffer`, and the descriptor that came with it.
pub(crate) fn receive_descriptor(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
) -> io::Result<Option<OwnedFd>> {
    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
    let (length, mut control) = (buffer.len(), nix::cmsg_space!(c_int));
    let mut data = [io::IoSliceMut::new(buffer)];
    let message =
        recvmsg::<()>(fd.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let passed = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    });
    // SAFETY: the kernel has just made the descriptor, and nothing else owns it.
    let passed = passed.map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
    if message.bytes == length { Ok(passed) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

const PACKET_TX_TIMESTAMP: c_int = 16;

/// The address in a `sockaddr_in` or `sockaddr_in6`.
fn ip_address(name: &[u8; size_of::<libc::sockaddr_storage>()]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes([name[2], name[3]]);
    match c_int::from(u16::from_ne_bytes([name[0], name[1]])) {
        libc::AF_INET => Some((*name[4..].first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let (ip, scope) = (*name[8..].first_chunk::<16>()?, *name[24..].first_chunk()?);
            Some(SocketAddrV6::new(ip.into(), port, 0, u32::from_ne_bytes(scope)).into())
        }
        _ => None,
    }
}

/// A control message's data, if it is long enough.
///
/// # Safety
/// `header` points to a control message that the kernel wrote, and any bits are a valid `T`.
unsafe fn payload<T>(header: *const libc::cmsghdr) -> Option<T> {
    // SAFETY: the caller vouches for the header, and its length for the data.
    unsafe {
        let fits = (*header).cmsg_len as u64 >= u64::from(libc::CMSG_LEN(size_of::<T>() as c_uint));
        fits.then(|| libc::CMSG_DATA(header).cast::<T>().read_unaligned())
    }
}
