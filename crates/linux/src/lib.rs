//! What the daemons need of Linux: packet sockets with kernel timestamps, clocks, and namespaces.

mod clock;
mod host;
mod interface;
pub mod lab;
mod packet;
pub mod process;
#[allow(unsafe_code)]
mod sys;

pub use clock::Clock;
pub use host::HostReading;
pub use interface::Interface;
pub use packet::{Received, Receiver, Sender};
