//! The ioctls of network interfaces and of their clocks.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use super::check;

const ETHTOOL_GET_TS_INFO: u32 = 0x41;

/// The kernel's `ethtool_ts_info`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct StampingInfo {
    command: u32,
    pub(crate) timestamping: u32,
    pub(crate) phc_index: i32,
    /// A bit for each `HWTSTAMP_TX_*`.
    pub(crate) transmit_types: u32,
    transmit_reserved: [u32; 3],
    /// A bit for each `HWTSTAMP_FILTER_*`.
    pub(crate) receive_filters: u32,
    receive_reserved: [u32; 3],
}

/// # Safety
/// `request` is one that reads and writes no more than a `T` through `ifr_data`.
unsafe fn ask_interface<T>(name: &str, request: libc::c_ulong, data: &mut T) -> io::Result<()> {
    // Any socket passes these on to its namespace's interfaces.
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut block: libc::ifreq = unsafe { zeroed() };
    if name.len() >= block.ifr_name.len() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    block.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as libc::c_char);
    block.ifr_ifru.ifru_data = (&raw mut *data).cast();
    // SAFETY: the name ends in a zero, `block` and `data` outlive the call, and the caller vouches
    // for the size of `data`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &mut block) }).map(drop)
}

pub(crate) fn stamping_abilities(interface: &str) -> io::Result<StampingInfo> {
    let mut info = StampingInfo { command: ETHTOOL_GET_TS_INFO, ..StampingInfo::default() };
    // SAFETY: with this command the kernel writes one `ethtool_ts_info`.
    unsafe { ask_interface(interface, libc::SIOCETHTOOL, &mut info) }.map(|()| info)
}

/// Sets an interface's transmit type and receive filter, or with `None` only reads them. Returns
/// what is in force, which a driver may have widened.
pub(crate) fn stamping_config(
    interface: &str,
    wanted: Option<(u32, u32)>,
) -> io::Result<(u32, u32)> {
    let (transmit, receive) = wanted.unwrap_or_default();
    let mut config =
        libc::hwtstamp_config { flags: 0, tx_type: transmit as _, rx_filter: receive as _ };
    let request = if wanted.is_some() { libc::SIOCSHWTSTAMP } else { libc::SIOCGHWTSTAMP };
    // SAFETY: both requests take one `hwtstamp_config`.
    unsafe { ask_interface(interface, request, &mut config) }?;
    Ok((config.tx_type as u32, config.rx_filter as u32))
}

/// Several readings of a PHC, each between two of `CLOCK_REALTIME`, as seconds and nanoseconds.
pub(crate) fn cross_timestamps<const N: usize>(
    phc: BorrowedFd<'_>,
) -> io::Result<[[(i64, u32); 3]; N]> {
    // SAFETY: the struct holds only integers, so all zeros is valid. It selects `CLOCK_REALTIME`.
    let mut request: libc::ptp_sys_offset_extended = unsafe { zeroed() };
    request.n_samples = N as _;
    // SAFETY: the kernel reads and writes one such struct, which outlives the call.
    check(unsafe { libc::ioctl(phc.as_raw_fd(), libc::PTP_SYS_OFFSET_EXTENDED, &mut request) })?;
    Ok(std::array::from_fn(|index| request.ts[index].map(|time| (time.sec, time.nsec))))
}
