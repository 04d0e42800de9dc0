//! A simulation as one self-contained page.

use std::fmt::Write;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use vouchtime_auth::Reason;
use vouchtime_auth::files::printable;
use vouchtime_sim::{Outcome, Point, Scenario};
use vouchtime_wire::Span;

const WIDTH: u32 = 900;
/// The same in every plot, so that their time axes line up.
const LABEL_WIDTH: u32 = 160;
const FONT: (&str, u32) = ("sans-serif", 15);
// Told apart with any kind of colour vision.
const ERROR: RGBColor = RGBColor(0, 114, 178);
const OUTSIDER: RGBColor = RGBColor(0, 158, 115);
const INSIDER: RGBColor = RGBColor(230, 159, 0);
const ALARM: RGBColor = RGBColor(213, 94, 0);
const GRID: RGBColor = RGBColor(228, 228, 228);

const STYLE: &str = "body{font:16px/1.5 system-ui,sans-serif;max-width:900px;margin:2em auto;padding:0 1em;color:#222;background:#fff}\
    table{border-collapse:collapse}th,td{text-align:left;vertical-align:top;padding:.15em 1.2em .15em 0}\
    svg{max-width:100%;height:auto}h2{margin:1.5em 0 0}h2+p{margin-top:0;color:#555}.pass{color:#070}.fail{color:#b00}";

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub(crate) fn page(
    title: &str,
    scenario: &Scenario,
    rows: &[(&str, String)],
    outcome: &Outcome,
) -> Result<String> {
    let (title, end) = (escape(title), scenario.duration().as_secs_f64());
    let (class, verdict) =
        if outcome.failures.is_empty() { ("pass", "Passed") } else { ("fail", "Failed") };
    let mut html = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}: vouchtime simulation</title><style>{STYLE}</style>\n<h1>{title}</h1><p>{}</p>\n\
         <p class=\"{class}\"><b>{verdict}.</b> {}</p>\n<table>\n",
        escape(scenario.description().trim()),
        escape(&outcome.failures.join("; ")),
    );
    for (label, value) in rows {
        writeln!(html, "<tr><th>{label}<td>{}", escape(value))?;
    }
    html += "</table>\n<h2>True error</h2><p>The slave's clock less the grandmaster's, from its first lock. \
             Of several slaves, the worst.</p>\n";
    html += &svg(260, |area| plot_error(area, end, &outcome.history))?;
    html += "<h2>Error and bounds</h2><p>What the slave claimed for its clock at each moment, in holdover too.</p>\n";
    html += &svg(340, |area| plot_bounds(area, end, &outcome.history))?;
    html += "<h2>Alarms</h2>";
    if outcome.alarms.is_empty() {
        return Ok(html + "<p>None.</p></html>\n");
    }

    let mut reasons: Vec<Reason> =
        outcome.alarms.iter().map(|alarm| alarm.rejection.reason).collect();
    reasons.sort();
    reasons.dedup();
    html += "<p>When any node refused something, by reason.</p>\n";
    html += &svg(70 + 26 * reasons.len() as u32, |area| plot_alarms(area, end, &reasons, outcome))?;
    html += "<table><tr><th>from<th>node<th>reason<th>blame<th>count\n";
    for alarm in &outcome.alarms {
        let (from, reason) = (alarm.times[0].as_secs_f64(), alarm.rejection.reason);
        let [node, meaning, blame] =
            [alarm.node.as_str(), reason.meaning(), &alarm.rejection.blame.to_string()].map(escape);
        writeln!(
            html,
            "<tr><td>{from:.1} s<td>{node}<td title=\"{meaning}\">{reason}<td>{blame}<td>{}",
            alarm.count
        )?;
    }
    Ok(html + "</table></html>\n")
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn svg(height: u32, draw: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
    draw(&area)?;
    area.present()?;
    drop(area);
    Ok(text)
}

fn chart<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'b, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin(12).margin_right(36).x_label_area_size(28).y_label_area_size(LABEL_WIDTH);
    builder
}

fn seconds(secs: &f64) -> String {
    format!("{secs} s")
}

fn length(secs: &f64) -> String {
    Span::from_secs_f64(*secs).to_string().replace(".000", "").replace(".00", "")
}

fn plot_error(area: &Area<'_>, end: f64, history: &[Point]) -> Result<()> {
    let reach =
        history.iter().map(|point| point.true_error.abs().as_secs_f64()).fold(5e-9, f64::max) * 1.1;
    let mut chart = chart(area).build_cartesian_2d(0.0..end, -reach..reach)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT).y_labels(7);
    mesh.x_label_formatter(&seconds).y_label_formatter(&length).draw()?;
    chart.draw_series(LineSeries::new(
        history.iter().map(|point| (point.at.as_secs_f64(), point.true_error.as_secs_f64())),
        ERROR,
    ))?;
    Ok(())
}

fn plot_bounds(area: &Area<'_>, end: f64, history: &[Point]) -> Result<()> {
    let series = |value: fn(&Point) -> Option<Span>| -> Vec<(f64, f64)> {
        history
            .iter()
            .filter_map(|point| {
                Some((point.at.as_secs_f64(), value(point)?.abs().as_secs_f64().max(1e-9)))
            })
            .collect()
    };
    let lines = [
        ("bound against insiders", INSIDER, series(|point| Some(point.bounds?.insider))),
        ("bound against outsiders", OUTSIDER, series(|point| Some(point.bounds?.outsider))),
        ("size of the true error", ERROR, series(|point| Some(point.true_error))),
    ];
    // With room above for the legend.
    let top =
        lines.iter().flat_map(|(.., points)| points).map(|point| point.1).fold(1e-7, f64::max)
            * 100.0;
    let mut chart = chart(area).build_cartesian_2d(0.0..end, (1e-9..top).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT);
    mesh.x_label_formatter(&seconds).y_label_formatter(&length).draw()?;
    for (label, colour, points) in lines {
        let key = move |(x, y): (i32, i32)| {
            PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3))
        };
        chart.draw_series(LineSeries::new(points, colour))?.label(label).legend(key);
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE.mix(0.85))
        .label_font(FONT)
        .draw()?)
}

fn plot_alarms(area: &Area<'_>, end: f64, reasons: &[Reason], outcome: &Outcome) -> Result<()> {
    let mut chart = chart(area).build_cartesian_2d(0.0..end, -1..reasons.len() as i32)?;
    let name = |row: &i32| {
        usize::try_from(*row)
            .ok()
            .and_then(|row| reasons.get(row))
            .map_or(String::new(), Reason::to_string)
    };
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT).y_labels(reasons.len() + 2);
    mesh.x_label_formatter(&seconds).y_label_formatter(&name).draw()?;
    for (row, reason) in reasons.iter().enumerate() {
        let alarms = outcome.alarms.iter().filter(|alarm| alarm.rejection.reason == *reason);
        let mut times: Vec<f64> =
            alarms.flat_map(|alarm| &alarm.times).map(|time| time.as_secs_f64()).collect();
        times.sort_by(f64::total_cmp);
        times.dedup_by(|later, earlier| *later - *earlier < end / f64::from(WIDTH));
        chart.draw_series(
            times.into_iter().map(|time| Circle::new((time, row as i32), 3, ALARM.filled())),
        )?;
    }
    Ok(())
}
