//! A vouchtime daemon: its configuration, the driver between the kernel and the state machine, and
//! what it prints.

mod chrony;
mod cli;
pub mod config;
mod driver;
mod enrolment;
mod output;
mod port;
mod setup;
mod steering;
mod workers;

pub use cli::{Arguments, exit, main, run};
pub use enrolment::{Access, credentials};
pub use output::{HopLine, Line, Sample};
pub use setup::system_rng;
