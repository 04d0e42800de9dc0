//! The values that ptp4l would work with, and the account of every option that was given: each is
//! used, or has a comment, or is an error.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use vouchtime_files::printable;

use super::options::{Fate, are_alike, integer, known, nearest};
use super::source::{Entry, Section, Source};

/// So many errors are shown.
const MAX_ERRORS: usize = 20;

/// A port, or else the whole clock.
pub(super) type Scope = Option<usize>;

pub(super) struct Reading<'a> {
    source: &'a Source,
    without: &'a [String],
    /// The options that have been asked for.
    used: BTreeSet<&'static str>,
    pub(super) comments: Vec<String>,
    /// Each with its line.
    errors: Vec<(Option<usize>, String)>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(source: &'a Source, without: &'a [String]) -> Self {
        Self { source, without, used: BTreeSet::new(), comments: Vec::new(), errors: Vec::new() }
    }

    fn entry(&self, scope: Scope, option: &str) -> Option<&'a Entry> {
        let own = scope.and_then(|port| self.source.ports.get(port)?.1.get(option));
        own.or(self.source.global.get(option)).filter(|_| !self.is_left_out(option))
    }

    fn is_left_out(&self, option: &str) -> bool {
        self.without.iter().any(|own| own == option)
    }

    /// Its value, or else its default.
    pub(super) fn text(&mut self, scope: Scope, option: &'static str) -> &'a str {
        self.used.insert(option);
        self.entry(scope, option)
            .map_or(known(option).map_or("", |own| own.default), |own| &own.value)
    }

    /// A port's option that is one key for all ports here.
    pub(super) fn shared(&mut self, option: &'static str) -> Scope {
        let first = self.text(Some(0), option);
        if let Some(port) = (1..self.source.ports.len())
            .find(|&port| !are_alike(self.text(Some(port), option), first))
        {
            let place =
                [port, 0].into_iter().find(|&own| self.source.ports[own].1.contains_key(option));
            let [one, other] = [0, port].map(|own| &self.source.ports[own].0);
            self.refuse(
                place,
                option,
                &format!("the ports {one} and {other} differ in it, and here they all have one"),
            );
        }
        Some(0)
    }

    /// A value out of `range` is an error, and the nearest one stands in for it.
    pub(super) fn number(
        &mut self,
        scope: Scope,
        option: &'static str,
        range: RangeInclusive<i64>,
    ) -> i64 {
        let (value, (least, most)) =
            (integer(self.text(scope, option)), range.clone().into_inner());
        if value.is_none_or(|own| !range.contains(&own)) {
            self.refuse(scope, option, &format!("expected a whole number from {least} to {most}"));
        }
        value.unwrap_or(least).clamp(least, most)
    }

    pub(super) fn flag(&mut self, scope: Scope, option: &'static str) -> bool {
        self.number(scope, option, 0..=1) == 1
    }

    /// What stands beside its value among `choices`. Any other is an error, and the first stands in for it.
    pub(super) fn choice<T: Copy>(
        &mut self,
        scope: Scope,
        option: &'static str,
        choices: &[(&str, T)],
    ) -> T {
        let value = self.text(scope, option);
        choices.iter().find(|own| are_alike(own.0, value)).map(|own| own.1).unwrap_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|own| own.0)).join(", ");
            self.refuse(scope, option, &format!("we have only these: {names}"));
            choices[0].1
        })
    }

    pub(super) fn refuse(&mut self, scope: Scope, option: &str, why: &str) {
        let entry = self.entry(scope, option);
        self.refuse_entry(option, entry, why);
    }

    pub(super) fn refuse_entry(&mut self, option: &str, entry: Option<&Entry>, why: &str) {
        let place =
            entry.and_then(|own| own.line).map_or(String::new(), |own| format!("line {own}: "));
        let value = entry
            .filter(|_| known(option).is_some())
            .map_or(String::new(), |own| format!(" {}", own.value));
        let error =
            (entry.and_then(|own| own.line), printable(&format!("{place}{option}{value}: {why}")));
        if self.errors.len() <= MAX_ERRORS && !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }

    /// Accounts for what the translation has not asked for. Returns the comments, or else every error.
    pub(super) fn finish(mut self) -> Result<Vec<String>> {
        let mut usual = BTreeSet::new();
        let source = self.source;
        self.account_for(&source.global, true, &mut usual);
        source.ports.iter().for_each(|own| self.account_for(&own.1, false, &mut usual));
        if !usual.is_empty() {
            let names = Vec::from_iter(usual).join(", ");
            self.comments.push(format!("These have ptp4l's default, and need no key: {names}."));
        }
        let more = if self.errors.len() > MAX_ERRORS { "\n  and more" } else { "" };
        self.errors.truncate(MAX_ERRORS);
        self.errors.sort_by_key(|own| own.0);
        ensure!(
            self.errors.is_empty(),
            "mend these, or where we lack a feature that you can do without, add --without NAME:\n  {}{more}",
            Vec::from_iter(self.errors.iter().map(|own| &*own.1)).join("\n  ")
        );
        Ok(self.comments)
    }

    fn account_for(
        &mut self,
        section: &'a Section,
        is_global: bool,
        usual: &mut BTreeSet<&'a str>,
    ) {
        for (option, entry) in section {
            let given = format!("{option} {}", entry.value);
            let Some(known) = known(option).filter(|_| !self.is_left_out(option)) else {
                match self.is_left_out(option) {
                    true => self.comments.push(format!("{given} is LEFT OUT, as was asked.")),
                    false => {
                        let hint = nearest(option)
                            .map_or(String::new(), |own| format!(", but it has {own}"));
                        self.refuse_entry(
                            option,
                            Some(entry),
                            &format!("ptp4l 4.4 has no such option{hint}"),
                        )
                    }
                }
                continue;
            };
            match known.fate {
                _ if !is_global && !known.is_for_ports => {
                    self.refuse_entry(option, Some(entry), "it belongs under [global]")
                }
                Fate::Translated if self.used.contains(&**option) => {}
                _ if are_alike(&entry.value, known.default) => drop(usual.insert(option)),
                Fate::Translated => self
                    .comments
                    .push(format!("{given} has no key: it does nothing in this configuration.")),
                Fate::Tuning(why) => self.comments.push(format!("{given} has no key: {why}.")),
                Fate::Missing(why) => self.refuse_entry(option, Some(entry), why),
            }
        }
    }
}
