//! Serving: from a source to a timescale, and from that to signed Announces and Syncs.

mod admission;
mod announcement;
mod grants;
mod offer;
mod pulse;
mod quality;
mod server;
mod signing;
mod source;
mod timescale;

pub(crate) use self::announcement::Parent;
pub use self::server::Served;
pub(crate) use self::server::{Inherited, Server};
pub(crate) use self::timescale::CALIBRATION;
