//! The roles. Each only arranges the same three parts, and handles no message itself.

mod arrangement;
mod boundary;
mod election;
mod grandmaster;
mod succession;

pub(crate) use self::arrangement::{Arrangement, Parts, Slave, TransparentClock};
pub(crate) use self::boundary::Boundary;
pub(crate) use self::grandmaster::Grandmaster;
