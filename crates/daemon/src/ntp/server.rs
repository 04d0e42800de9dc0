//! The NTP server's loop. It takes requests in batches, limits each client and the whole, and
//! answers from the outlook that the driver last published.

use std::net::IpAddr;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::ChaCha20Rng;
use vouchtime_linux::{HostReading, ServerSocket};
use vouchtime_nts::{Answer, CookieKeys, Departures, Limiter, MAX_PACKET_LEN, Server, Standing};
use vouchtime_service::host::system_rng;
use vouchtime_wire::Instant;

use super::outlook::Outlook;
use super::shared::{Shared, count};
use crate::host::raw;

/// A client over its rate still gets one answer in so many, since others may be using its address.
const LEAK: u32 = 4;
const BATCH: usize = 16;

pub(super) fn serve(
    mut socket: ServerSocket,
    shared: &Shared,
    limiter: Limiter,
    serves_plain: bool,
) -> Result<()> {
    let mut buffers = [[0; MAX_PACKET_LEN]; BATCH];
    let mut responder =
        Responder { limiter, serves_plain, rng: system_rng()?, departures: Departures::default() };
    // No cookie opens under these, so a revoked node's clients get a NAK and plain ones still get time.
    let no_keys = CookieKeys::generate(Instant::at(HostReading::now().system), &mut responder.rng);
    loop {
        let Ok(batch) = socket.receive(buffers.each_mut().map(|own| &mut own[..])) else {
            continue;
        };
        let now = HostReading::now();
        let outlook = shared.outlook();
        let cookie_keys = shared.cookie_keys.borrow();
        // The batch is answered within moments, and its bound grows by next to nothing in them.
        let standing =
            outlook.and_then(|outlook| outlook.standing(now)).map(|(standing, _)| standing);
        let cookie_keys = if shared.is_revoked() { &no_keys } else { &*cookie_keys };
        let basis = Basis { now, cookie_keys, time: outlook.as_ref().zip(standing) };
        for (request, bytes) in
            batch.iter().zip(&buffers).filter_map(|(own, bytes)| Some((own.as_ref()?, bytes)))
        {
            // A later moment than the arrival keeps the proof sound.
            let received = request.received.unwrap_or(now);
            let answer =
                responder.answer(&basis, request.from.ip(), &bytes[..request.length], received);
            // The sender chose the address, so a failure says nothing of us.
            match (&answer, &outlook) {
                (Answer::Time(reply), Some(outlook)) if responder.departures.is_wanted() => {
                    let sent = socket.reply_timed(reply, request);
                    sent.into_iter()
                        .for_each(|own| responder.departures.left(outlook.utc(own) - own.error));
                }
                (Answer::Time(reply) | Answer::Nak(reply), _) => drop(socket.reply(reply, request)),
                (Answer::Nothing, _) => {}
            }
            let has_time = matches!(answer, Answer::Time(_));
            count(if has_time { &shared.answered } else { &shared.refused });
        }
    }
}

/// What one batch is answered by.
struct Basis<'a> {
    now: HostReading,
    cookie_keys: &'a CookieKeys,
    /// With no time of our own, the timestamps are the host's.
    time: Option<(&'a Outlook, Standing)>,
}

/// All that the loop does with a request between its socket's two calls.
struct Responder {
    limiter: Limiter,
    serves_plain: bool,
    rng: ChaCha20Rng,
    departures: Departures,
}

impl Responder {
    fn answer(
        &mut self,
        &Basis { now, cookie_keys, time }: &Basis<'_>,
        client: IpAddr,
        request: &[u8],
        received: HostReading,
    ) -> Answer {
        let is_admitted =
            self.limiter.admits_client(client, raw(now)) || self.rng.random_ratio(1, LEAK);
        if !(is_admitted && self.limiter.admits(raw(now))) {
            return Answer::Nothing;
        }
        let read = |host: HostReading| {
            time.map_or(Instant::at(host.system), |(outlook, _)| outlook.utc(host))
        };
        let standing = time
            .map(|(_, standing)| Standing { error: standing.error + received.error, ..standing });
        let server =
            Server { cookie_keys, standing: standing.as_ref(), serves_plain: self.serves_plain };
        let now = || read(HostReading::now());
        server.answer_interleaved(
            request,
            read(received),
            &now,
            &mut self.rng,
            &mut self.departures,
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// How many of each client's requests are answered, when all come at one moment.
    fn answered<const N: usize>(in_all: u32, each: u32, requests: [usize; N]) -> [usize; N] {
        let (now, mut rng) = (HostReading::now(), ChaCha20Rng::seed_from_u64(1));
        let cookie_keys = CookieKeys::generate(Instant::at(now.system), &mut rng);
        let basis = Basis { now, cookie_keys: &cookie_keys, time: None };
        let limiter = Limiter::new(in_all, each, 1, raw(now));
        let mut responder =
            Responder { limiter, serves_plain: true, rng, departures: Departures::default() };
        let request = [&[0x23][..], &[0; 47]].concat();
        std::array::from_fn(|index| {
            let client = IpAddr::from([10, 0, 0, index as u8]);
            let answers =
                (0..requests[index]).map(|_| responder.answer(&basis, client, &request, now));
            answers.filter(|answer| *answer != Answer::Nothing).count()
        })
    }

    #[test]
    fn a_client_over_its_rate_gets_one_answer_in_four_and_the_rest_cost_others_nothing() {
        let [greedy, modest] = answered(400, 10, [1010, 10]);
        assert!((220..300).contains(&greedy), "{greedy}");
        assert_eq!(modest, 10);
    }

    #[test]
    fn all_together_get_no_more_than_the_whole_rate_not_even_by_the_leak() {
        assert_eq!(answered(25, 10, [10, 10, 10, 1000]), [10, 10, 5, 0]);
    }
}
