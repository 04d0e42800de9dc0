//! How long a message takes to come: by peer delay on each link, or end to end over a whole path.

mod audience;
mod crowd;
mod end_to_end;
mod exchange;
mod link;
mod neighbour;
mod request;
mod responder;
mod routes;

pub(crate) use self::end_to_end::EndToEnd;
pub(crate) use self::exchange::possible;
pub(crate) use self::link::{Asking, Link};
pub(crate) use self::neighbour::{DISTRUST, Flight, Neighbour, judge_flight};
pub(crate) use self::request::Request;
pub(crate) use self::responder::{pdelay_follow_up, pdelay_resp};
pub(crate) use self::routes::Upstream;
