//! What each port keeps, whether it follows, serves or forwards.

mod bare_syncs;
mod exchanges;
mod gate;
mod leases;
mod pairing;
mod plain_syncs;
mod state;
mod ticketed;
mod traffic;
mod window;

pub(crate) use self::exchanges::{Answer, Exchange};
pub(crate) use self::gate::Gate;
pub(crate) use self::pairing::{Arrival, Key, LIFETIME, Pair, Pairing};
pub(crate) use self::plain_syncs::Departure;
pub(crate) use self::state::{Port, PortDuty};
