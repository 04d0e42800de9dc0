//! One clock in one domain, with one role: what IEEE 1588 calls a PTP instance. It owns the ports
//! and the parts, and hands each just what it needs.

use rand::RngExt;
use rand::rngs::ChaCha20Rng;

use crate::base::*;
use crate::config::{Credentials, PortSettings, Settings, ValidSettings};
use crate::delay::pdelay_follow_up;
use crate::estimate::Seam;
use crate::event::{Event, PortHealth, PortState};
use crate::follow::{Aim, Follower};
use crate::forward::Forwarder;
use crate::io::{
    Attachment, Carrier, Checked, Env, Keys, Outbox, Purpose, Refusal, Standing, Token, Unsigned,
};
use crate::masters::Masters;
use crate::port::{Gate, LIFETIME, Port, PortDuty};
use crate::reference::Handover;
use crate::role::{Arrangement, Boundary, Grandmaster, Parts, Slave, TransparentClock};
use crate::security::{Plain, Security, Signed};
use crate::serve::Server;
use crate::verify::{Backing, Complete, Reception, sender_of};
use crate::work::{JobDone, Jobs, Outcome, seal_and_send};

/// The frames that have gathered during a pause are all read within this.
const BACKLOG_TIME: Span = Span::millis(100);

pub(crate) struct Instance {
    pub(crate) env: Env,
    pub(crate) out: Outbox,
    pub(crate) jobs: Jobs,
    pub(crate) parts: Parts,
    pub(crate) masters: Masters,
    pub(super) ports: Vec<Port>,
    /// As last reported, for each port or else for broadcasts.
    pub(super) states: Vec<Option<PortState>>,
    /// For probes that come over the second network, and for their replies.
    pub(super) datagrams: Gate,
    pub(super) broadcasts: Gate,
    pub(super) security: Box<dyn Security>,
    pub(super) role: Box<dyn Arrangement>,
    /// What is read until then has waited out a pause. Before the first input there is no pause.
    pub(super) backlog_until: Option<Instant<Local>>,
    /// Its quorum speaks for another site, which knows of no survey.
    refuses_surveys: bool,
}

impl Instance {
    pub(crate) fn new(valid: ValidSettings, mut rng: ChaCha20Rng, now: Reading) -> Self {
        let (settings, credentials) = valid.into_parts();
        let (cookie_key, epoch) = (CookieKey::generate(&mut rng), rng.random());
        let keys = credentials.as_ref().map(|credentials| Keys::new(credentials, &settings));
        let mac = settings.ports.first().map_or(MacAddr::zero(), |port| port.mac);
        let identity = keys.as_ref().map_or(mac.into(), |keys| keys.notary.signer.clock);
        let attached = |port: &PortSettings| Attachment::new(port.mac, Carrier::Forwarding, true);
        let attachments = settings.ports.iter().map(attached).collect();
        let roster = credentials.map(|credentials| credentials.roster);
        let survey = Survey::default();
        let env = Env {
            settings,
            identity,
            roster,
            survey,
            epoch,
            now,
            attachments,
            standing: Standing::Stranger,
        };

        let (mut out, count) = (Outbox::new(rng), env.settings.ports.len());
        let security: Box<dyn Security> = match keys.clone() {
            Some(keys) => Box::new(Signed::new(&env, &mut out, keys, cookie_key)),
            None => Box::new(Plain),
        };
        let (role, aim): (Box<dyn Arrangement>, Aim) = match env.settings.role {
            Role::Grandmaster => (Box::new(Grandmaster::new(&env)), Aim::Learn),
            Role::TransparentClock => (Box::new(TransparentClock), Aim::Learn),
            Role::Slave if env.settings.is_boundary => {
                (Box::new(Boundary::new(&env)), Aim::own_time(env.settings.steer))
            }
            Role::Slave => (Box::new(Slave), Aim::own_time(env.settings.steer)),
        };
        let (follower, server) = (Follower::new(&env, aim), Server::new(&env, keys));
        Self {
            jobs: Jobs::new(count),
            parts: Parts { follower, server, forwarder: Forwarder::default() },
            masters: Masters::new(&env),
            ports: (0..count).map(|index| Port::new(&env, &mut out, index)).collect(),
            states: vec![None; env.settings.port_count()],
            datagrams: Gate::new(&env, 0),
            broadcasts: Gate::new(&env, 0),
            backlog_until: None,
            refuses_surveys: false,
            env,
            out,
            security,
            role,
        }
    }

    /// Sets the present moment, ahead of an input. A timer that is long overdue shows a pause.
    pub(crate) fn at(&mut self, now: Reading) -> &mut Self {
        let has_run = *self.backlog_until.get_or_insert(now.local) < now.local;
        let idle = now.local - self.env.local();
        if has_run
            && idle > LIFETIME
            && self.deadline().is_some_and(|due| now.local - due > LIFETIME)
        {
            self.backlog_until = Some(now.local + BACKLOG_TIME);
            for port in &mut self.ports {
                port.traffic.resume(idle);
                port.exchanges.resume(idle);
            }
            self.masters.resume();
        }
        self.env.now = now;
        self.env.standing = Standing::Stranger;
        self
    }

    pub(crate) fn handle_tx_timestamp(&mut self, token: Token, sent: Reading) {
        let Self { env, out, parts, .. } = self;
        let (index, port) = (token.port, &mut self.ports[token.port]);
        let calibration = env.settings.ports[index].calibration;
        let sent = calibration.departure(sent, env.attachments[index].is_hardware);
        match token.purpose {
            _ if token.epoch != env.epoch => {}
            Purpose::PdelayReq { sequence } => {
                let result = port.link.update(env, out, sequence, |request| request.sent(sent));
                port.or_report(env, out, result);
            }
            Purpose::DelayReq { sequence } => port.path.request_sent(sequence, sent),
            Purpose::PdelayResp(response) => {
                let back = (index, response.passage);
                out.send_by(env, back, &pdelay_follow_up(env, index, *response, sent), None)
            }
            Purpose::Sync(sync) => {
                let Some(offer) = parts.server.offer() else { return };
                offer.sync_sent(env, out, index, *sync, sent);
            }
            Purpose::Transit { id } => parts.forwarder.event_sent(env, out, id, index, sent),
            Purpose::Exchange { nonce } => {
                let result = self.request_sent(index, nonce, sent);
                self.report(index, result);
            }
            Purpose::Answer(answer) => self.answer_sent(index, &answer, sent),
        }
        self.sign();
    }

    /// Signs the Follow_Ups and statements that the parts have put into the outbox.
    fn sign(&mut self) {
        let Self { env, out, jobs, security, .. } = self;
        while let Some(unsigned) = out.unsigned.pop_front() {
            match (unsigned, security.second_network()) {
                (Unsigned::FollowUp(draft), _) => jobs.sign(env, out, draft),
                (Unsigned::Witness(port, own), Some((to, _))) => to.publish(env, out, port, *own),
                (Unsigned::Witness(..), None) => {}
            }
        }
    }

    /// Hands a pair to the part that has its port's duty.
    pub(super) fn deliver(&mut self, complete: Complete) -> Checked {
        let Self { env, out, masters, parts, .. } = self;
        let port = &mut self.ports[complete.0.port];
        match (self.role.duty(port.index), complete) {
            (PortDuty::Follow, (arrival, Backing::Nothing)) => {
                parts.follower.plain(env, out, masters, port, &arrival)?
            }
            (PortDuty::Follow, (arrival, Backing::Chain(vouched))) => {
                parts.follower.wanted(env, masters, port, &arrival)?;
                self.jobs.verify(env, arrival, vouched, false)?;
            }
            (PortDuty::Follow, (arrival, Backing::SideChannel)) => {
                let (_, collector) = self.security.second_network().ok_or(Refusal::NotOurs)?;
                let last = sender_of(env, port, arrival.sender)?.port;
                collector.arrived(env, out, arrival, last)?;
                self.collect();
            }
            (PortDuty::Forward, complete) => {
                let watched = parts.forwarder.arrived(env, out, masters, port, &complete)?;
                self.sign();
                // The watchdog's work is the first to be shed.
                let _ = watched.map(|chain| self.jobs.verify(&self.env, complete.0, chain, true));
            }
            (PortDuty::Serve | PortDuty::Listen, _) => {}
        }
        Ok(())
    }

    /// Delivers every pair whose wait for its statements is over.
    pub(super) fn collect(&mut self) {
        for index in 0..self.ports.len() {
            loop {
                let Self { env, out, masters, ports, .. } = self;
                let Some((_, collector)) = self.security.second_network() else { return };
                let rx = &mut Reception { env, out, masters, port: &mut ports[index] };
                let Some(complete) = collector.next(rx) else { break };
                let result = self.deliver(complete);
                self.report(index, result);
            }
        }
    }

    pub(super) fn report(&mut self, port: usize, result: Checked) {
        self.ports[port].or_report(&self.env, &mut self.out, result);
    }

    pub(crate) fn handle_job_done(&mut self, done: JobDone) {
        self.jobs.returned(&done);
        let Self { env, out, masters, parts, .. } = self;
        let port = &mut self.ports[done.port];
        let result = match (done.outcome, self.role.duty(done.port)) {
            _ if done.epoch != env.epoch => return,
            (Outcome::Signed(draft, Some(aggregate)), _) => {
                return seal_and_send(env, out, *draft, aggregate);
            }
            // The watchdog's check of the same aggregate names the sealer.
            (Outcome::Signed(_, None), _) => return,
            (Outcome::Verified(arrival, verdict), PortDuty::Follow) => {
                parts.follower.verified(env, out, masters, port, (&arrival, verdict))
            }
            (Outcome::Verified(_, verdict), _) => verdict.map(drop).map_err(Refusal::from),
        };
        port.or_report(env, out, result);
        masters.heed(|clock| parts.follower.trust(clock));
    }

    pub(crate) fn handle_settings(&mut self, new: Settings) {
        self.env.settings.take_live(new);
        self.review();
    }

    pub(crate) fn handover(&mut self) -> Option<Handover> {
        // The quorum's intervals would carry the survey's credit into the next site.
        if self.env.settings.bad_sources > 0 {
            self.handle_survey(Survey::default());
            self.refuses_surveys = true;
        }
        self.parts.follower.handover(&self.env)
    }

    pub(crate) fn handle_survey(&mut self, survey: Survey) {
        if self.env.survey != survey && !self.refuses_surveys {
            self.env.survey = survey;
            self.parts.follower.forget_credit();
        }
    }

    pub(crate) fn handle_attachment(&mut self, port: usize, attachment: Attachment) {
        let Some(own) = self.env.attachments.get_mut(port) else { return };
        let before = std::mem::replace(own, attachment);
        // What was measured is of another link, or by other timestamps.
        if (before.carrier == Carrier::Down) != (attachment.carrier == Carrier::Down)
            || before.is_hardware != attachment.is_hardware
        {
            self.ports[port] = Port::new(&self.env, &mut self.out, port);
        }
        self.review();
    }

    pub(crate) fn handle_clock_jump(&mut self, is_same_oscillator: bool) {
        let Self { env, out, parts, .. } = self;
        env.epoch = out.rng.random();
        self.ports.iter_mut().for_each(|port| *port = Port::new(env, out, port.index));
        self.masters.forget_clock();
        self.security.abandon(env);
        parts.follower.forget_clock(env, out, is_same_oscillator);
        parts.server.forget_clock(env, out, is_same_oscillator);
        parts.forwarder = Forwarder::default();
        self.role.forget_clock(env, parts);
    }

    /// Neighbours learn of it by the new epoch, and tokens and jobs from before it are void.
    pub(crate) fn handle_clock_seam(&mut self, seam: Seam) {
        let Self { env, out, parts, .. } = self;
        env.epoch = out.rng.random();
        self.ports.iter_mut().for_each(|port| port.cross(seam));
        self.masters.cross(seam);
        self.security.abandon(env);
        parts.follower.cross(seam);
        parts.server.cross(env, out, seam);
        parts.forwarder.cross(seam);
        self.role.cross(seam);
    }

    pub(crate) fn handle_credentials(&mut self, credentials: Credentials) {
        let keys = Keys::new(&credentials, &self.env.settings);
        if self.security.recertify(&keys) {
            self.masters.recertify(&keys.verifier);
            self.ports.iter_mut().for_each(|port| port.link.recertify(&credentials.roster));
            if let Some((desk, _)) = self.security.desk() {
                desk.recertify(&self.env, &mut self.out, &credentials.roster);
            }
            self.env.roster = Some(credentials.roster);
            self.parts.server.recertify(&self.env, &mut self.out, &keys);
            self.review();
        }
    }

    pub(crate) fn handle_timeout(&mut self) {
        self.review();
        self.collect();
        let follows = self.follows();
        let Self { env, out, masters, parts, security, .. } = self;
        parts.server.handle_timeout(env, out, &self.ports);
        if follows {
            parts.follower.handle_timeout(env, out);
        }
        security.handle_timeout(env, out, masters, &self.ports);
        for port in &mut self.ports {
            security
                .keys()
                .into_iter()
                .for_each(|keys| port.exchanges.handle_timeout(env, out, keys.site()));
            port.handle_timeout(env, out, |out, request, asking| {
                security.challenge(env, out, request, asking)
            });
        }
    }

    pub(crate) fn health(&self, now: Instant<Local>, port: usize) -> Option<PortHealth> {
        let health = self.ports.get(port)?.health(&self.env, now, self.role.duty(port));
        let brings_time = health.brings_time && self.masters.best_on(&self.env, port).is_some();
        Some(PortHealth { brings_time, ..health })
    }

    fn follows(&self) -> bool {
        self.parts.follower.is_own()
            || (0..self.states.len()).any(|port| self.role.duty(port) == PortDuty::Follow)
    }

    /// Has the role arrange the ports, and reports each state that has changed.
    pub(super) fn review(&mut self) {
        self.role.arrange(&self.env, &mut self.out, &self.masters, &mut self.parts);
        if self.follows() {
            self.parts.follower.refresh(&self.env, &mut self.out, &self.masters);
            self.masters.heed(|clock| self.parts.follower.trust(clock));
        }
        self.review_leases();
        for (port, reported) in self.states.iter_mut().enumerate() {
            let state = match self.env.attachments.get(port).map(|link| link.carrier) {
                Some(Carrier::Down) => PortState::Faulty,
                Some(Carrier::Blocked) => PortState::Disabled,
                _ => self.role.port_state(&self.env, &self.masters, &self.parts, port),
            };
            if reported.replace(state) != Some(state) {
                self.out.emit(Event::Port { port, state });
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        let parts = [self.parts.follower.deadline(), self.parts.server.deadline()];
        let probes = self.masters.deadline(self.env.local());
        let others = [self.role.deadline(), self.security.deadline(), probes];
        parts.into_iter().chain(others).flatten().chain(self.ports.iter().map(Port::deadline)).min()
    }
}
