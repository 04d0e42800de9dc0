//! `vouchtime audit`.

mod closing;
mod judge;
mod layers;
mod packet;
mod packets;
mod pcapng;
mod recent;
mod summary;
mod tally;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use vouchtime_auth::files::{Length, SECOND};
use vouchtime_auth::{Blame, Limits, Reason, Roster};
use vouchtime_daemon::{Refused, evidence_files};
use vouchtime_service::history::History;
use vouchtime_wire::{DecodeError, Message};

use self::closing::{Case, Closing};
use self::judge::{Captured, Failure, Judge};
use self::packet::Packet;
use self::summary::Summary;
use self::tally::{Finding, Tally, type_name};
use crate::report::Page;
use crate::{console, history, json, site};

/// The last that RFC 3339 can spell.
const LAST_DATE: Duration = Duration::from_secs(253_402_300_799);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A pcap or pcapng file, perhaps gzipped, - for standard input, or a daemon's state folder
    capture: PathBuf,
    /// The site's roster. Without it, a node's evidence is judged by the roster that its history says it had then, and a capture is only summarised
    #[arg(long, value_name = "FILE")]
    roster: Option<PathBuf>,
    /// The key that must have signed it [default: authority.pub beside the roster]
    #[arg(long, value_name = "FILE")]
    authority: Option<PathBuf>,
    /// The site's ptp.vlan, or 0 for none [default: the one under which signatures hold]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u16).range(0..=4094))]
    vlan: Option<u16>,
    /// The site's security.max-link-delay
    #[arg(long, value_name = "TIME", default_value = "10ms")]
    max_link_delay: Length<1, SECOND>,
    /// Allow switches that cannot sign to add up to this much on a link
    #[arg(long, value_name = "TIME")]
    max_unvouched: Option<Length<0, SECOND>>,
    /// Write one self-contained page with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print one JSON object for each finding, and a summary last
    #[arg(long)]
    json: bool,
}

struct Audit {
    judge: Judge,
    closing: Closing,
    tally: Tally,
    json: bool,
    /// From when on the node had each roster, by its host's clock.
    rosters: Vec<(Duration, Arc<Roster>)>,
    /// A kind of link that we do not know, and whether PTP has been found in it all the same.
    unknown_link: Option<(u32, bool)>,
    /// Messages of which the capture has only the start.
    clipped: u64,
}

/// Fails if any signature does not hold. With a roster, it also fails unless it has verified
/// something and has read all.
pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let open = |path: &Path| site::open_roster(path, arguments.authority.as_deref()).map(Arc::new);
    let roster: Option<Arc<Roster>> = arguments.roster.as_deref().map(open).transpose()?;
    let files = inputs(&arguments.capture)?;
    let rosters = rosters_used(arguments)?;
    let roster = roster.or(rosters.first().map(|own| own.1.clone()));
    let others = files.iter().chain(&arguments.roster).chain(&arguments.authority);
    let page = arguments.report.as_deref().map(|path| Page::create(path, others)).transpose()?;

    let limits =
        Limits::new(arguments.max_link_delay.0, arguments.max_unvouched.map(|most| most.0));
    let judge = Judge::new(roster.clone(), limits, arguments.vlan);
    let (mut audit, mut warnings) = (
        Audit {
            judge,
            closing: Closing::new(!files.iter().all(|own| own.is_file()))?,
            tally: Tally::default(),
            json: arguments.json,
            rosters,
            unknown_link: None,
            clipped: 0,
        },
        Vec::new(),
    );
    let size = files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let progress = ProgressBar::new(size)
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?);
    for path in &files {
        let mut read = || {
            let input: Box<dyn Read> = if path == Path::new("-") {
                Box::new(io::stdin())
            } else {
                Box::new(File::open(path)?)
            };
            packets::read(progress.wrap_read(input), |packet| audit.packet(&packet))
        };
        let stopped =
            read().with_context(|| format!("cannot read the capture {}", path.display()))?;
        warnings.extend(stopped.map(|why| {
            format!("{} ends after packet {}, because {why}", path.display(), audit.tally.packets)
        }));
    }
    audit.judge_due(None)?;
    progress.finish_and_clear();
    warnings.extend((audit.clipped > 0).then(|| {
        format!("{} messages were not captured whole: use a snap length of 0, and a tunnel that does not fragment them", audit.clipped)
    }));
    warnings.extend(audit.unknown_link.filter(|(_, is_read)| !is_read).map(|(link, _)| {
        format!(
            "no PTP was found in the packets of link type {link}, which we do not know: capture Ethernet, Linux cooked or raw IP"
        )
    }));

    let (summary, title) = (
        Summary { tally: &audit.tally, roster: roster.as_deref(), warnings: &warnings },
        arguments.capture.to_string_lossy(),
    );
    if let Some(page) = page {
        page.write(&summary.page(&title)?)?;
    }
    if arguments.json {
        warnings.iter().try_for_each(|message| {
            json::print(&json!({"event": "warning", "message": message}))
        })?;
        summary.print_json()?;
    } else {
        summary.print_text(&title)?;
    }
    let gap = match (audit.tally.verified, warnings.is_empty()) {
        _ if roster.is_none() || !summary.is_clean() => None,
        (0, _) => Some("nothing in the capture could be verified"),
        (_, false) => Some("not all of the capture could be read"),
        _ => None,
    };
    gap.iter().for_each(|gap| console::remark(&format!("the audit fails, because {gap}")));
    Ok(if summary.is_clean() && gap.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each roster in the history beside a node's evidence, unless one is given.
fn rosters_used(arguments: &Arguments) -> Result<Vec<(Duration, Arc<Roster>)>> {
    let folder = Some(&*arguments.capture).filter(|own| own.is_dir() && arguments.roster.is_none());
    let Some(state) = folder.and_then(history::state_folder) else {
        ensure!(
            arguments.roster.is_some() || arguments.authority.is_none(),
            "--authority needs --roster, or a state folder with a history"
        );
        return Ok(Vec::new());
    };
    let pinned = history::pinned(arguments.authority.as_deref(), &state)?;
    let History { parts, faults, .. } =
        History::read(&vouchtime_service::history::folder(&state), pinned, None)?;
    if let Some(fault) = faults.first() {
        anyhow::bail!(
            "the history cannot say which rosters the node had, so give one with --roster: {}",
            fault.message
        );
    }
    if let Some(last) = parts.last().filter(|_| pinned.is_none()) {
        console::remark(&format!(
            "warning: no authority.pub is at hand, so check that your site's authority is {}",
            last.roster.authority()
        ));
    }
    let since = |nanos: i64| Duration::from_nanos(nanos.max(0).unsigned_abs());
    Ok(parts.into_iter().map(|own| (since(own.opening.host_ns), own.roster)).collect())
}

/// The capture itself, or the evidence in a daemon's state folder or under a node's folder.
fn inputs(capture: &Path) -> Result<Vec<PathBuf>> {
    if !capture.is_dir() {
        return Ok(vec![capture.into()]);
    }
    let mut files = evidence_files(capture)
        .with_context(|| format!("cannot read the folder {}", capture.display()))?;
    if files.is_empty() {
        files = evidence_files(&capture.join("state")).unwrap_or_default();
    }
    ensure!(
        !files.is_empty(),
        "{} has no evidence: a daemon writes it there once it refuses something",
        capture.display()
    );
    Ok(files.into_iter().map(|(_, path)| path).collect())
}

impl Audit {
    fn packet(&mut self, packet: &Packet<'_>) -> Result<()> {
        console::ensure_read()?;
        self.tally.packets += 1;
        let number = self.tally.packets;
        self.judge_due(Some(packet.time))?;
        let used = self.rosters.iter().rfind(|(since, _)| *since <= packet.time);
        used.into_iter().for_each(|(_, roster)| self.judge.set_roster(roster));
        if let Some(refused) =
            packet.comment.and_then(|comment| serde_json::from_str::<Refused>(comment).ok())
        {
            if self.json {
                json::print_at(
                    &json!({"event": "refused", "packet": number, "node": refused.node, "reason": refused.reason, "blame": refused.blame, "port": refused.port, "count": refused.count}),
                    UNIX_EPOCH + packet.time.min(LAST_DATE),
                )?;
            }
            let clip = |text: &str| text.chars().take(200).collect();
            self.tally.refusal(
                Finding {
                    about: refused.node.to_string(),
                    reason: clip(&refused.reason),
                    blame: clip(&refused.blame),
                },
                number,
            );
        }
        let carried = layers::unwrap(packet.link, packet.bytes);
        if !layers::is_known(packet.link) {
            self.unknown_link.get_or_insert((packet.link.into(), false)).1 |= carried.is_some();
        }
        let Some(carried) = carried else { return Ok(()) };
        self.tally.messages += 1;
        let message = match Message::decode(carried.payload) {
            Ok(message) => message,
            Err(DecodeError::PtpVersion(1)) => {
                *self.tally.types.entry("PTPv1").or_default() += 1;
                return Ok(());
            }
            Err(_) if packet.is_clipped || carried.is_fragment => {
                self.clipped += 1;
                return Ok(());
            }
            Err(error) => {
                self.tally.malformed += 1;
                return self.found("unknown", error.into(), None, number);
            }
        };
        let captured = Captured {
            packet: number,
            time: packet.time,
            sender: carried.sender,
            vlan: carried.vlan,
            message,
        };
        self.tally.message(&captured);
        let kind = type_name(&captured.message);
        self.judge.take(captured).or_else(|reason| {
            self.tally.others_rejected += 1;
            self.found(kind, reason, None, number)
        })
    }

    fn judge_due(&mut self, now: Option<Duration>) -> Result<()> {
        while let Some((follow_up, verdict)) = self.judge.next(now) {
            self.closing.add(Case { sync: self.judge.sync_of(&follow_up), follow_up, verdict });
        }
        for Case { follow_up, verdict, sync } in self.closing.close(now) {
            self.tally.verdict(&follow_up, &verdict, sync);
            if let Err(Failure::Rejected(reason, blame)) = verdict {
                self.found("Follow_Up", reason, blame, follow_up.packet)?;
            }
        }
        Ok(())
    }

    fn found(
        &mut self,
        kind: &str,
        reason: Reason,
        blame: Option<Blame>,
        packet: u64,
    ) -> Result<()> {
        let blame = blame.map_or("link before the capture".into(), |blame| blame.to_string());
        if self.json {
            json::print(
                &json!({"event": "rejected", "packet": packet, "message": kind, "reason": reason, "blame": blame}),
            )?;
        }
        self.tally.finding(kind, reason, blame, packet);
        Ok(())
    }
}
