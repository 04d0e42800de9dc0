//! What a node says of itself to the site. It has to fit one letter.

use serde::{Deserialize, Serialize};
use vouchtime_auth::{Account, Member, NodeKeys, Roster, Signer, SiteId};
use vouchtime_wire::{ClockIdentity, Span};

use crate::alarm::Alarm;
use crate::courier::MAX_REPORT_LEN;

/// The signer before the text, and the signature after it.
const WRAPPING: usize = 10 + 64;

/// How often each node of a site reports, so that a collector gets no more than 100 a second.
pub fn interval(roster: &Roster) -> Span {
    Span::millis(10 * roster.members().len() as i64).max(Span::secs(2))
}

/// An alarm, as far as there was room for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "they are those of an alarm")]
pub struct Trouble {
    pub name: String,
    pub subject: String,
    pub blame: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl<K> From<&Alarm<K>> for Trouble {
    fn from(alarm: &Alarm<K>) -> Self {
        Self {
            name: alarm.name.clone(),
            subject: alarm.subject.clone(),
            blame: alarm.blame.clone(),
            message: alarm.message.clone(),
            remedy: alarm.remedy.clone(),
        }
    }
}

/// One port, and who is on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Neighbourhood {
    pub port: String,
    pub state: String,
    pub neighbours: Vec<String>,
    /// Devices from outside the site belong there.
    pub plain: bool,
}

/// A node's report. `docs/site.md` describes each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Summary {
    pub ok: bool,
    pub state: String,
    pub grandmaster: Option<String>,
    pub offset_ns: Option<i64>,
    pub guarantee_ns: Option<i64>,
    pub utc_guarantee_ns: Option<i64>,
    pub roster_version: Option<u64>,
    /// Tells the roster from another of its version.
    pub roster_mark: Option<String>,
    /// The same for a gateway's list of gateways.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateways_mark: Option<String>,
    pub survey_version: Option<u64>,
    /// It is this site's half of a boundary clock.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub boundary: bool,
    pub software: String,
    pub history_head: Option<String>,
    pub alarms: Vec<Trouble>,
    pub more_alarms: usize,
    pub ports: Vec<Neighbourhood>,
    /// The share of the bound that each link has, from the grandmaster's on, with the node at its end.
    pub shares: Vec<(String, i64)>,
    /// The grandmaster's time when it was made, if the node knew that.
    pub site_time_ms: Option<i64>,
    /// Random at each start, and a count within that.
    pub run: u32,
    pub serial: u64,
}

impl Summary {
    /// The `roster_mark` of a node that has this roster.
    pub fn mark_of(roster: &Roster) -> String {
        hex::encode(roster.mark())
    }

    /// Leaves out the least useful thing that it still has. A collector knows the usual remedies.
    fn shorten(&mut self) -> bool {
        let most_neighbours = self.ports.iter_mut().max_by_key(|own| own.neighbours.len());
        if let Some(port) = most_neighbours.filter(|own| own.neighbours.len() > 2) {
            port.neighbours.truncate(port.neighbours.len() / 2);
        } else if let Some(alarm) = self.alarms.iter_mut().rfind(|own| !own.remedy.is_empty()) {
            alarm.remedy.clear();
        } else if self.ports.len() > 4 {
            self.ports.truncate(self.ports.len() / 2);
        } else if let Some(alarm) =
            self.alarms.iter_mut().skip(1).rfind(|own| !own.message.is_empty())
        {
            alarm.message.clear();
        } else if !self.shares.is_empty() {
            self.shares.clear();
        } else if self.alarms.len() > 1 || self.ports.pop().is_none() {
            self.more_alarms += 1;
            return self.alarms.pop().is_some();
        }
        true
    }

    /// Its signed bytes.
    pub fn sign(mut self, site: SiteId, signer: Signer, keys: &NodeKeys) -> Vec<u8> {
        let mut text = serde_json::to_vec(&self).unwrap_or_default();
        while text.len() + WRAPPING > MAX_REPORT_LEN && self.shorten() {
            text = serde_json::to_vec(&self).unwrap_or_default();
        }
        let signed = [&signer.clock.0[..], &signer.generation.to_be_bytes(), &text].concat();
        [&signed[..], &Account::Report.sign(site, keys, &signed)].concat()
    }

    /// Whose report it claims to be.
    pub fn signer_of(report: &[u8]) -> Option<ClockIdentity> {
        report.first_chunk().copied().map(ClockIdentity)
    }

    /// A report whose signature holds, and whose it is. That may be a revoked key's.
    pub(super) fn open<'a>(report: &[u8], roster: &'a Roster) -> Option<(&'a Member, Self)> {
        let (signed, signature) = report.split_last_chunk()?;
        let (clock, rest) = signed.split_first_chunk()?;
        let (generation, text) = rest.split_first_chunk()?;
        let member = roster.get(Signer {
            clock: ClockIdentity(*clock),
            generation: u16::from_be_bytes(*generation),
        })?;
        Account::Report.holds(roster.site(), member, signed, signature).then_some(())?;
        Some((member, serde_json::from_slice(text).ok()?))
    }
}
