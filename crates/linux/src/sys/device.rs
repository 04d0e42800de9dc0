//! The ioctls of network interfaces.

use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;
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

/// Sets what an interface timestamps, or with `None` only reads that. Returns what is in force,
/// which a driver may have widened.
pub(crate) fn stamping_config(
    interface: &str,
    wanted: Option<libc::hwtstamp_config>,
) -> io::Result<libc::hwtstamp_config> {
    let mut config = wanted.unwrap_or(libc::hwtstamp_config { flags: 0, tx_type: 0, rx_filter: 0 });
    let request = if wanted.is_some() { libc::SIOCSHWTSTAMP } else { libc::SIOCGHWTSTAMP };
    // SAFETY: both requests take one `hwtstamp_config`.
    unsafe { ask_interface(interface, request, &mut config) }.map(|()| config)
}
