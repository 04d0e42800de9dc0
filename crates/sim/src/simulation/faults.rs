//! What a scenario does to hosts and links, and what it does for a grandmaster's source.

use rand::RngExt;
use vouchtime_auth::{Member, NodeKeys, Signer};
use vouchtime_clock::{Adjustment, Attachment, Carrier, SourceReport, Vote};
use vouchtime_wire::Span;

use super::queue::Happening;
use super::{Observer, Simulation};
use crate::attack::Direction;
use crate::scenario::Action;

const REPORT_INTERVAL: Span = Span::secs(1);
const HANDOVER_INTERVAL: Span = Span::millis(250);
const VOTE_INTERVAL: Span = Span::secs(4);
const GNSS: u8 = 0x20;
/// chronyd's default, and the threshold of `makestep 1 -1`.
const FASTEST_SLEW: f64 = 1.0 / 12.0;
const LARGEST_SLEWED: Span = Span::secs(1);

impl Simulation {
    pub(super) fn fault(&mut self, index: usize, observer: &mut dyn Observer) {
        let fault = self.scenario.topology.faults[index];
        let target = fault.target;
        match fault.action {
            Action::Stop => self.hosts[target].node = None,
            Action::Restart => self.start(target, observer),
            Action::Step | Action::Reset => {
                self.hosts[target].has_been_set = true;
                let oscillator = &mut self.hosts[target].oscillator;
                oscillator.adjust(self.now, Adjustment::Step(fault.by));
                if oscillator.model.hardware_clock() {
                    self.seam(target, observer);
                } else if fault.action == Action::Reset {
                    self.tell(target, observer, |node, now| node.handle_clock_jump(now, true));
                }
            }
            Action::Pause => self.hosts[target].paused_until = self.now + fault.by,
            Action::LoseSource => self.hosts[target].has_source = false,
            Action::RegainSource => self.hosts[target].has_source = true,
            // Its source looks that up for itself.
            Action::Spoof => {}
            Action::Jam | Action::Unjam => {
                self.hosts[target].is_jammed = fault.action == Action::Jam
            }
            Action::Rotate | Action::Replace | Action::Revoke => {
                self.change_roster(target, fault.action, observer)
            }
            Action::Reroute => {
                self.links[target].wires.iter_mut().for_each(|own| own.detour += fault.by)
            }
            Action::Cut => self.links[target].is_cut = true,
            Action::Down => self.set_carrier(target, Carrier::Down, observer),
            Action::Block => self.set_carrier(target, Carrier::Blocked, observer),
            Action::Up => self.set_carrier(target, Carrier::Forwarding, observer),
        }
    }

    fn change_roster(&mut self, target: usize, action: Action, observer: &mut dyn Observer) {
        let (nodes, place) =
            (&self.scenario.topology.nodes, self.scenario.topology.nodes[target].site);
        let (Some(own), site) = (&mut self.hosts[target].credentials, &mut self.sites[place])
        else {
            return;
        };
        let mut members: Vec<Member> =
            site.roster.members().iter().map(|member| Member::clone(member)).collect();
        let earlier = members.iter_mut().filter(|member| member.name == own.member.name);
        earlier.for_each(|member| member.is_revoked |= action != Action::Rotate);
        if action != Action::Revoke {
            own.keys = NodeKeys::generate(&mut self.rng).into();
            let Member { name, signer, roles, validity, .. } = Member::clone(&own.member);
            let signer = Signer { generation: signer.generation.wrapping_add(1), ..signer };
            own.member = Member::new(name, signer, roles, validity, own.keys.public()).into();
            members.push(Member::clone(&own.member));
        }
        let Ok(roster) = site.roster.amend(&site.authority, members) else { return };
        site.roster = roster.into();
        for index in Vec::from_iter((0..nodes.len()).filter(|&own| nodes[own].site == place)) {
            let Some(credentials) = &mut self.hosts[index].credentials else { continue };
            credentials.roster = self.sites[place].roster.clone();
            let credentials = credentials.clone();
            self.tell(index, observer, |node, now| node.handle_credentials(now, credentials));
        }
    }

    fn set_carrier(&mut self, link: usize, carrier: Carrier, observer: &mut dyn Observer) {
        let has_changed = (self.links[link].carrier == Carrier::Down) != (carrier == Carrier::Down);
        self.links[link].carrier = carrier;
        self.links[link].is_cut = carrier == Carrier::Down;
        for direction in [Direction::Down, Direction::Up] {
            let (node, port) = self.scenario.topology.inlet(link, direction);
            self.attach(node, port, observer);
            if has_changed && port == 0 && self.hosts[node].oscillator.model.silent_without_link() {
                self.seam(node, observer);
            }
        }
    }

    /// Tells a node how one of its links stands.
    pub(super) fn attach(&mut self, index: usize, port: usize, observer: &mut dyn Observer) {
        let carrier = self.links[self.scenario.topology.outlet(index, port).0].carrier;
        let model = self.hosts[index].oscillator.model;
        let is_hardware = model.stack_jitter().0 == Span::ZERO;
        let mut attachment = Attachment::new(super::build::mac(index, port), carrier, is_hardware);
        attachment.is_version_2_0_only = model.stamps_version_2_0_only();
        self.tell(index, observer, |node, now| node.handle_attachment(now, port, attachment));
    }

    /// Gives every node each NTS server's answer, with the truth anywhere within its error.
    pub(super) fn vote(&mut self, observer: &mut dyn Observer) {
        self.queue.push(self.now + VOTE_INTERVAL, Happening::Votes);
        let utc = self.scenario.utc().wall(self.scenario.true_time(self.now));
        for server in self.scenario.file.nts_server.clone() {
            for index in 0..self.hosts.len() {
                let error = server.error.0;
                let time = utc + server.wrong_by.0 + error.times(self.rng.random_range(-1.0..1.0));
                let mut vote = Vote::new(server.name.as_str(), time, error, VOTE_INTERVAL * 3);
                vote.group.clone_from(&server.group);
                if self.now >= self.hosts[index].paused_until {
                    self.tell(index, observer, |node, now| node.handle_vote(now, &vote));
                }
            }
        }
    }

    /// Does what a signed boundary clock's daemon does between its two halves.
    pub(super) fn hand_over(
        &mut self,
        slave: usize,
        grandmaster: usize,
        observer: &mut dyn Observer,
    ) {
        self.queue.push(self.now + HANDOVER_INTERVAL, Happening::Handover { slave, grandmaster });
        let mut handover = None;
        if [slave, grandmaster].iter().all(|&own| self.now >= self.hosts[own].paused_until) {
            self.tell(slave, observer, |node, now| handover = node.handover(now));
        }
        if let Some(handover) = handover {
            self.tell(grandmaster, observer, |node, now| node.handle_handover(now, handover));
        }
    }

    /// Does what chrony does with a GNSS receiver: keeps the host's clock right, and reports.
    pub(super) fn keep_source(&mut self, index: usize, observer: &mut dyn Observer) {
        self.queue.push(self.now + REPORT_INTERVAL, Happening::Source(index));
        let spoofed = |at| self.scenario.topology.spoofed_by(index, at);
        let (right, host) =
            (self.scenario.true_time(self.now) + spoofed(self.now), &mut self.hosts[index]);
        if !host.has_source {
            return;
        }
        let mut wrong_by =
            self.scenario.utc().master(host.oscillator.wall(self.now), right) - right;
        if wrong_by.abs() > LARGEST_SLEWED {
            host.oscillator.adjust(self.now, Adjustment::Step(-std::mem::take(&mut wrong_by)));
        }
        let gain = host.oscillator.local(self.now + REPORT_INTERVAL)
            - host.oscillator.local(self.now)
            - REPORT_INTERVAL;
        let frequency = -(gain + wrong_by).as_secs_f64() / (REPORT_INTERVAL + gain).as_secs_f64();
        let frequency = frequency.clamp(-FASTEST_SLEW, FASTEST_SLEW);
        host.oscillator.adjust(self.now, Adjustment::Frequency(frequency));
        let report =
            SourceReport::new(host.oscillator.model.source_error().0 + wrong_by.abs(), true, GNSS);
        if self.now >= host.paused_until {
            self.tell(index, observer, |node, now| node.handle_source_report(now, report));
        }
    }
}
