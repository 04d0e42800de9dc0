//! One PTP instance: where inputs are sorted, and handed down to the ports and the parts.

mod explain;
mod frames;
mod management;
mod state;
mod tickets;
mod unicast;

pub use self::management::PortFacts;
pub(crate) use self::state::Instance;
