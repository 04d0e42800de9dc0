//! The site's page. It is made here, so the browser only swaps it for a newer one, and whatever a node
//! has said is escaped in one place.

use std::collections::BTreeMap;
use std::time::SystemTime;

use maud::{DOCTYPE, Markup, html};
use vouchtime_files::printable;

use super::collection::SLOTS;
use super::map::{length, look, map};
use super::site::{Overview, Row, SILENT};
use super::summary::Trouble;

/// The list below has them all.
const MAX_NAMED: usize = 12;
const PLOT: (usize, f64) = (2 * SLOTS, 26.0);

fn headline(site: &Overview) -> String {
    format!("{} {}", if site.ok { '✓' } else { '✗' }, site.headline())
}

/// The last ten minutes: the guarantee as a line, and the offset's size as bars below it.
fn plot(row: &Row) -> Markup {
    let top = row.recent.iter().flatten().flatten().copied().max().filter(|top| *top > 0);
    let height =
        |value: i64| PLOT.1 - (PLOT.1 - 2.0) * value.max(0) as f64 / top.unwrap_or(1) as f64;
    let first = SLOTS.saturating_sub(row.recent.len());
    let (mut line, mut bars, mut is_broken) = (String::new(), String::new(), true);
    for (x, [guarantee, offset]) in (first..).map(|slot| 2 * slot).zip(&row.recent) {
        let pen = if std::mem::replace(&mut is_broken, guarantee.is_none()) { 'M' } else { 'L' };
        line.extend(guarantee.map(|own| format!("{pen}{x} {:.0}h2", height(own))));
        bars.extend(offset.map(|own| format!("M{} {}V{:.0}", x + 1, PLOT.1, height(own))));
    }
    html! {
        @if top.is_some() {
            svg.plot width=(PLOT.0) height=(PLOT.1) role="img" aria-label={ "At most " (length(top)) " in ten minutes" } {
                path.bars d=(bars) {}
                path.line d=(line) {}
            }
            small { "peak " (length(top)) }
        }
    }
}

/// Each alarm once, with all the nodes that have it. One fault upstream is then one entry, and the rare
/// ones, which are more often causes, come first.
fn troubles(unwell: &[&Row]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for row in unwell {
        let more =
            (row.summary.more_alarms > 0 || row.summary.alarms.is_empty()).then(|| Trouble {
                name: "more".into(),
                message: "There is more in its own status.".into(),
                ..Trouble::default()
            });
        for Trouble { name, subject, blame, message, remedy } in
            row.summary.alarms.iter().cloned().chain(more)
        {
            let place = if subject.is_empty() {
                row.name.clone()
            } else {
                format!("{} ({subject})", row.name)
            };
            groups
                .entry((look(row), name, blame, message, remedy))
                .or_default()
                .push(printable(&place));
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((look, ..), nodes)| (look.0 != SILENT, nodes.len()));
    html! {
        @for (((class, sign), name, blame, message, remedy), nodes) in &groups {
            li class=(class) {
                strong { (sign) " " (printable(name)) ": " (nodes[..nodes.len().min(MAX_NAMED)].join(", ")) }
                @if nodes.len() > MAX_NAMED { " and " (nodes.len() - MAX_NAMED) " more" }
                p {
                    (printable(message))
                    @if let Some(blame) = blame { " Blame: " (printable(blame)) "." }
                    " " em { (printable(remedy)) }
                }
            }
        }
    }
}

fn line(row: &Row, roster_version: u64) -> Markup {
    let ((class, sign), own) = (look(row), &row.summary);
    html! {
        tr class=(class) {
            th scope="row" { (sign) " " (printable(&row.name)) small { (row.role.as_deref().unwrap_or("device")) @if own.boundary { ", boundary clock" } } }
            td data-label="state" { (printable(&own.state)) }
            td data-label="guarantee" { (length(own.guarantee_ns)) }
            td data-label="to UTC" { (length(own.utc_guarantee_ns)) }
            td data-label="offset" { (length(own.offset_ns)) }
            td data-label="roster" {
                @match own.roster_version {
                    Some(version) if version != roster_version => strong { (version) ", not " (roster_version) },
                    Some(version) => (version),
                    None => "–",
                }
            }
            td data-label="software" { @if own.software.is_empty() { "–" } @else { (printable(&own.software)) } }
            td data-label="heard" { (row.age_ms.map_or("never".into(), |age| format!("{} s ago", age / 1_000))) }
            td.recent { (plot(row)) }
        }
    }
}

pub(super) fn page(site: &Overview) -> String {
    let unwell = Vec::from_iter(site.nodes.iter().filter(|own| own.counts() && !own.summary.ok));
    let outside = Vec::from_iter(
        site.nodes
            .iter()
            .filter(|own| !own.counts())
            .map(|own| format!("{} ({})", printable(&own.name), own.summary.state)),
    );
    let headings = [
        "node",
        "state",
        "guarantee",
        "to UTC",
        "offset",
        "roster",
        "software",
        "heard",
        "last ten minutes",
    ];
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (headline(site)) ": vouchtime" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" type="module" {}
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                p #stale role="alert" hidden { "⚠ This page has lost its node. What it shows is old, and may no longer be true." }
                main {
                    h1 class=(if site.ok { "well" } else { "unwell" }) { (headline(site)) }
                    p.facts {
                        "Seen from " (printable(&site.collector)) " at " (humantime::format_rfc3339_seconds(SystemTime::now()))
                        ", with roster version " (site.roster_version) "."
                    }
                    @if !unwell.is_empty() { ul #troubles .scrolls { (troubles(&unwell)) } }
                    @if !outside.is_empty() { p.outside { "⊘ Not of this site: " (outside.join(", ")) "." } }
                    h2 { "Network" }
                    p.facts { "A link has its share of the bound beside it. One that is not up is dashed, and says so." }
                    div #map .scrolls tabindex="0" { (map(site)) }
                    h2 { "Nodes" }
                    p.facts { "In each plot the line is the guarantee, and the bars are the size of the offset." }
                    table {
                        thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                        tbody { @for row in &site.nodes { (line(row, site.roster_version)) } }
                    }
                }
            }
        }
    };
    page.into_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overview::{Link, Summary};

    #[test]
    fn whatever_a_node_says_stays_text() {
        let text = || "\"><script>alert(1)</script>\u{202e}".to_owned();
        let alarm = Trouble {
            name: text(),
            subject: text(),
            blame: Some(text()),
            message: text(),
            remedy: text(),
        };
        let summary =
            Summary { state: text(), software: text(), alarms: vec![alarm], ..Summary::default() };
        let recent = vec![[Some(i64::MAX), Some(i64::MIN)], [None, Some(0)]];
        let nodes = [text(), "gm".into()].map(|name| Row {
            name,
            summary: summary.clone(),
            recent: recent.clone(),
            ..Row::default()
        });
        let links = vec![Link {
            ends: [text(), "gm".into()],
            state: "up".into(),
            share_ns: Some(i64::MIN),
        }];
        let page = page(&Overview {
            collector: text(),
            nodes: nodes.into(),
            links,
            ..Overview::default()
        });
        assert_eq!(page.matches("<script").count(), 1);
        assert!(page.contains("&quot;&gt;&lt;script&gt;") && !page.contains('\u{202e}'));
    }
}
