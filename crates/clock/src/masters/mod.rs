//! Who offers time here: the masters that have been heard, the probes that show a signed one to be
//! live, and the choice among them.

mod announced;
mod counters;
mod directory;
mod plain;
mod prober;
mod session;
mod source;

pub(crate) use self::announced::{Announced, Offering, Rank};
pub(crate) use self::counters::Age;
pub(crate) use self::directory::Masters;
pub(crate) use self::source::{Probed, Trust};
