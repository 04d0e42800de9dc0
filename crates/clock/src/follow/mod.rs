//! Following: from a checked pair to a sample, and from samples to a steered clock and its bounds.

mod evidence;
mod follower;
mod handover;
mod holdover;
mod lanes;
mod onward;
mod paths;
mod phase;
mod proofs;
mod quorum;
mod sample;
mod servo;
mod utc;
mod worst;

pub(crate) use self::follower::{Aim, Follower};
pub use self::holdover::Holdover;
pub use self::quorum::Vote;
pub use self::worst::Worst;
