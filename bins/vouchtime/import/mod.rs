//! `vouchtime import`.

mod options;
mod reading;
mod source;
mod translate;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use vouchtime_daemon::config::Config;
use vouchtime_files::{printable, read_text};

use self::source::Source;
use crate::console;

const MAX_LEN: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A configuration of ptp4l
    file: PathBuf,
    /// An interface that ptp4l gets on its command line; repeat for more
    #[arg(short, long = "interface", value_name = "NAME")]
    interfaces: Vec<String>,
    /// An option that ptp4l gets on its command line, such as clientOnly=1 for -s; repeat for more
    #[arg(long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,
    /// Leave out an option that has no counterpart, and say so in a comment; repeat for more
    #[arg(long, value_name = "NAME")]
    without: Vec<String>,
    /// Write a new file, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let (path, name) = (&arguments.file, printable(&arguments.file.to_string_lossy()));
    let text = read_text(path, MAX_LEN).with_context(|| format!("cannot read {name}"))?;
    let translate = || {
        let mut source = Source::parse(&text)?;
        arguments.options.iter().try_for_each(|own| source.add_option(own))?;
        arguments.interfaces.iter().try_for_each(|own| source.add_port(own).map(drop))?;
        let ours = translate::translate(&source, &arguments.without, &name)?;
        // What no daemon would start with is not worth writing.
        let trial = tempfile::NamedTempFile::new()?;
        std::fs::write(&trial, &ours)?;
        Config::check_keys(&ours)?;
        let config = Config::load(trial.path(), &[])?;
        anyhow::Ok((config.validate()?, config.program(), ours))
    };
    let (warnings, program, ours) = translate().with_context(|| format!("cannot import {name}"))?;
    console::warn(warnings);
    let Some(output) = &arguments.output else { return Ok(write!(console::Out, "{ours}")?) };
    let shown = printable(&output.to_string_lossy());
    anyhow::ensure!(!output.exists(), "{shown} exists already: remove it, or give -o another name");
    vouchtime_files::create(output, 0o644, &ours)
        .with_context(|| format!("cannot make {shown}"))?;
    Ok(writeln!(
        console::Out,
        "Wrote {shown}. Read its comments, and then run:\n  vouchtime-{program} --config {shown}"
    )?)
}
