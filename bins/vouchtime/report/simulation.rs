//! A simulation as one self-contained page.

use anyhow::Result;
use plotters::prelude::*;
use vouchtime_auth::Reason;
use vouchtime_sim::{Outcome, Point, Scenario};
use vouchtime_wire::Span;

use super::{
    Area, BLUE, FONT, GREEN, GRID, ORANGE, RED, begin, chart, escape, length, seconds, svg, table,
    timeline,
};

pub(crate) fn page(
    title: &str,
    scenario: &Scenario,
    rows: &[(&str, String)],
    outcome: &Outcome,
) -> Result<String> {
    let end = scenario.duration().as_secs_f64();
    let (class, verdict) =
        if outcome.failures.is_empty() { ("pass", "Passed") } else { ("fail", "Failed") };
    let mut html = begin(title, "simulation");
    let (description, failures) =
        (escape(scenario.description().trim()), escape(&outcome.failures.join("; ")));
    html +=
        &format!("<p>{description}</p>\n<p class=\"{class}\"><b>{verdict}.</b> {failures}</p>\n");
    html += &table(None, rows.iter().map(|(label, value)| [label.to_string(), value.clone()]));
    html += "<h2>True error</h2><p>The slave's clock less the grandmaster's, from its first lock. \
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
    let row = |reason: &Reason| {
        let alarms = outcome.alarms.iter().filter(|alarm| alarm.rejection.reason == *reason);
        (
            reason.to_string(),
            RED,
            alarms.flat_map(|alarm| &alarm.times).map(|time| time.as_secs_f64()).collect(),
        )
    };
    html += &timeline(end, reasons.iter().map(row).collect())?;
    let alarms = outcome.alarms.iter().map(|alarm| {
        let (from, rejection) =
            (format!("{:.1} s", alarm.times[0].as_secs_f64()), &alarm.rejection);
        [
            from,
            alarm.node.to_string(),
            rejection.reason.to_string(),
            rejection.blame.to_string(),
            alarm.count.to_string(),
        ]
    });
    Ok(html + &table(Some(["from", "node", "reason", "blame", "count"]), alarms) + "</html>\n")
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
        BLUE,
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
        ("bound against insiders", ORANGE, series(|point| Some(point.bounds?.insider))),
        ("bound against outsiders", GREEN, series(|point| Some(point.bounds?.outsider))),
        ("size of the true error", BLUE, series(|point| Some(point.true_error))),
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
