//! Holds sources of UTC against each other, so that a spoofed one is named and left.
//!
//! Each grandmaster and each NTS server gives an interval on UTC, and those that can be spoofed
//! together count once. One that has fallen silent keeps its interval, which grows.

use super::paths::Time;
use crate::base::*;
use crate::config::Settings;
use crate::estimate::{Bracket, Interval, Seam};
use crate::io::{Env, Outbox};
use crate::masters::{Announced, Trust};

/// As many grandmasters as a node knows, and as many servers.
const MAX_VOTERS: usize = 32;
/// A grandmaster is trusted again once it has agreed for this long.
const PROBATION: Span = Span::secs(60);
/// One that is outvoted is reported this often.
const REPORT_INTERVAL: Span = Span::secs(1);

/// An NTS server's word on the time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vote {
    /// Who it is.
    pub server: String,
    /// The name that it shares with the sources that can be spoofed together with it.
    pub group: Option<Name>,
    /// UTC.
    pub time: Instant<vouchtime_wire::Wall>,
    /// How wrong that can be, if the server is as good as it says.
    pub error: Span,
    /// The server counts as silent if it has said no more after this long.
    pub lifetime: Span,
}

impl Vote {
    /// That of a server which is a group of its own.
    pub fn new(
        server: &str,
        time: Instant<vouchtime_wire::Wall>,
        error: Span,
        lifetime: Span,
    ) -> Self {
        Self { server: server.into(), group: None, time, error, lifetime }
    }
}

#[derive(Clone, PartialEq, Eq)]
enum Identity {
    Grandmaster(ClockIdentity),
    Server(String),
}

#[derive(Clone)]
struct Voter {
    identity: Identity,
    group: Group,
    /// True time by its word, on a timescale that stands to UTC as `utc` says.
    bracket: Bracket<Master>,
    utc: Utc,
    live_until: Instant<Local>,
    trust: Trust,
    /// When it last deserved no more than that.
    judged: Instant<Local>,
    report_due: Instant<Local>,
}

/// A time that stands to UTC as `from` says, on a timescale that does as `to` says.
fn converted(time: Time, from: Utc, to: Utc) -> Time {
    let offset = |utc: Utc| i64::from(utc.at(time.middle()).offset);
    time.map(|edge| edge + Span::secs(offset(to) - offset(from)))
}

#[derive(Clone, Default)]
pub(super) struct Quorum(Vec<Voter>);

impl Quorum {
    pub(super) fn cross(&mut self, seam: Seam) {
        self.0.iter_mut().for_each(|voter| voter.bracket.cross(seam));
    }

    /// What was measured is void. The verdicts stay.
    pub(super) fn forget_times(&mut self) {
        self.0.iter_mut().for_each(|voter| voter.bracket = voter.bracket.emptied());
    }

    fn voter(&mut self, env: &Env, identity: Identity, group: Group) -> &mut Voter {
        let known = self.0.extract_if(.., |voter| voter.identity == identity).next();
        if self.0.len() == MAX_VOTERS {
            self.0.remove(0);
        }
        let now = env.local();
        let fresh = || Voter {
            identity,
            group,
            bracket: env.settings.master_bracket(),
            utc: Utc::default(),
            live_until: now,
            trust: Trust::Good,
            judged: now,
            report_due: now,
        };
        self.0.push(Voter { group, ..known.unwrap_or_else(fresh) });
        self.0.last_mut().expect("just pushed")
    }

    /// `utc` is what we believe. Close to midnight either side may just have made a leap.
    pub(super) fn hear_server(&mut self, env: &Env, vote: &Vote, utc: Utc) {
        if Leap::tonight(vote.time - Span::secs(60), true).is_near(vote.time) {
            return;
        }
        let group = vote.group.as_ref().map_or(vote.server.as_str(), Name::as_str);
        let voter =
            self.voter(env, Identity::Server(vote.server.clone()), vouchtime_auth::group_of(group));
        let near = Instant::at(vote.time.since_epoch() + Span::secs(utc.offset.into()));
        let time = Interval::point(utc.master(vote.time, near)).widen(vote.error + env.now.error);
        voter.bracket.observe_reading(env.local(), time);
        voter.utc = utc;
        voter.live_until = env.local() + vote.lifetime;
    }

    /// Takes a grandmaster's word, where `time` is what its timescale is proved to read now.
    pub(super) fn hear_grandmaster(
        &mut self,
        env: &Env,
        name: &Name,
        said: &Announced,
        time: Time,
    ) {
        if said.is_leap_unclear(time.middle()) {
            return;
        }
        let group = said.group.unwrap_or_else(|| vouchtime_auth::group_of(name.as_str()));
        let voter = self.voter(env, Identity::Grandmaster(said.data.grandmaster), group);
        voter.utc = said.utc(time.middle());
        match said.stated_error(env.local(), &env.settings) {
            Some(error) => {
                voter.bracket.observe_reading(env.local(), time.widen(error));
                voter.live_until = said.expires();
            }
            None => voter.bracket = voter.bracket.emptied(),
        }
    }

    /// True time, on a timescale that stands to UTC as `utc` says, if enough sources have spoken.
    pub(super) fn time(&self, settings: &Settings, at: Instant<Local>, utc: Utc) -> Option<Time> {
        Self::vote(settings, self.0.iter(), at, utc)
    }

    fn vote<'a>(
        settings: &Settings,
        voters: impl Iterator<Item = &'a Voter>,
        at: Instant<Local>,
        utc: Utc,
    ) -> Option<Time> {
        // A group is either good or bad as a whole, so its best member speaks for it.
        let mut groups: BTreeMap<[u8; 16], Time> = BTreeMap::new();
        for voter in voters {
            let Some(time) = voter.bracket.reading(at) else { continue };
            let time = converted(time, voter.utc, utc);
            let best = groups.entry(voter.group.id).or_insert(time);
            *best = std::cmp::min_by_key(*best, time, |own| own.hi - own.lo);
        }
        Interval::vote(&Vec::from_iter(groups.into_values()), settings.bad_sources.into())
    }

    /// Judges a grandmaster that has just been heard, by the same `time`. A lying transparent clock can
    /// make it seem up to `leeway` further from the others than it is.
    pub(super) fn judge(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (name, said): (&Name, &Announced),
        (time, leeway, port): (Time, Span, usize),
    ) {
        let (now, identity) = (env.local(), Identity::Grandmaster(said.data.grandmaster));
        let Some(index) = self.0.iter().position(|voter| voter.identity == identity) else {
            return;
        };
        // It names its own group, and must not take the place of an honest member's word.
        let others = self.0.iter().filter(|voter| voter.identity != identity);
        let vote = Self::vote(&env.settings, others, now, self.0[index].utc);
        let is_beyond =
            |error| vote.is_some_and(|vote| vote.intersect(time.widen(error)).is_none());
        let deserved = match said.stated_error(now, &env.settings) {
            Some(error) if is_beyond(error + leeway) => Trust::Barred,
            Some(error) if is_beyond(error) => Trust::Outvoted,
            _ if is_beyond(Span::ZERO) => Trust::Far,
            _ => Trust::Good,
        };
        let voter = &mut self.0[index];
        if deserved >= voter.trust || now - voter.judged > PROBATION {
            voter.trust = deserved;
            voter.judged = now;
        }
        if voter.trust >= Trust::Outvoted && now >= voter.report_due {
            voter.report_due = now + REPORT_INTERVAL;
            out.reject(
                port,
                Rejection { reason: Reason::Outvoted, blame: Blame::Path(name.clone()) },
            );
        }
    }

    pub(super) fn trust(&self, clock: ClockIdentity) -> Trust {
        let own = self.0.iter().find(|voter| voter.identity == Identity::Grandmaster(clock));
        own.map_or(Trust::Good, |voter| voter.trust)
    }

    /// How many groups have a present word.
    pub(super) fn voices(&self, at: Instant<Local>) -> usize {
        let live =
            self.0.iter().filter(|own| at < own.live_until && own.bracket.reading(at).is_some());
        std::collections::BTreeSet::from_iter(live.map(|voter| voter.group.id)).len()
    }
}
