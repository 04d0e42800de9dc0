//! The grandmaster, the transparent clock and the slave, as one state machine: [`Node`].
//!
//! This crate does no I/O, reads no clock and is handed its random generator, so the daemon and the
//! simulator drive the very same code.

mod budget;
mod calibration;
mod context;
mod estimate;
mod event;
mod grandmaster;
mod instance;
mod job;
mod leaps;
mod link;
mod node;
mod port;
mod profile;
mod receive;
mod refusal;
mod settings;
mod side;
mod slave;
mod transparent;

pub use calibration::Calibration;
pub use context::{Token, Transmit};
pub use event::{
    Adjustment, Bounds, Event, KeptTime, Measurement, Notice, Share, State, Status, Voucher,
};
pub use grandmaster::{PulseSettings, Quality, Served, SourceReport};
pub use job::{Job, JobDone};
pub use leaps::LeapTable;
pub use node::Node;
pub use port::{Attachment, Carrier, PortState};
pub use profile::{DelayMechanism, Profile};
pub use settings::{Credentials, MAX_PORTS, Mode, Policy, PortSettings, Settings, TimeSource};
pub use side::Datagram;
