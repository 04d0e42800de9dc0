//! What the daemons need of Linux: sockets with timestamps, clocks, links, and namespaces.

mod clock;
mod host;
mod interface;
#[doc(hidden)]
pub mod lab;
mod nic;
pub mod process;
mod refclock;
pub mod sandbox;
mod socket;
#[allow(unsafe_code)]
mod sys;
mod watch;

pub use clock::{
    Aim, Break, Clock, Cross, Driver, HARDWARE_ERROR, HardwareClock, Health, Joining, Moment, Pace,
    Phc, PhcOpener, Pin, Pins, Reach, Seam, Unusable, Upset, is_system_clock_kept, set_tai_offset,
};
pub use host::HostReading;
pub use interface::Interface;
pub use nic::{HardwareStamping, Stamper, has_software_transmit_stamps};
pub use refclock::feed_chrony;
pub use socket::{
    Envelope, HardwareStamp, Received, Receiver, Sender, ServerSocket, SocketOptions, Stamp,
    Stamping, TimedSocket, Timing, Transport, datagram_socket, stream_listener,
};
pub use watch::Link;
