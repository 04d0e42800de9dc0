//! The syntax of linuxptp's configuration: sections in brackets, and in each an option and its value
//! on every line. A later line replaces an earlier one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use vouchtime_clock::MAX_PORTS;

/// An option's value, and where it was given.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) value: String,
    /// Absent on the command line.
    pub(super) line: Option<usize>,
}

pub(super) type Section = BTreeMap<String, Entry>;

/// A `[unicast_master_table]`.
#[derive(Default)]
pub(super) struct MasterTable {
    pub(super) options: Section,
    pub(super) addresses: Vec<String>,
    /// That of each address.
    pub(super) transports: Vec<String>,
}

#[derive(Default)]
pub(super) struct Source {
    pub(super) global: Section,
    /// Each with its interface, in order.
    pub(super) ports: Vec<(String, Section)>,
    pub(super) tables: Vec<MasterTable>,
}

#[derive(Clone, Copy)]
enum Place {
    Global,
    Port(usize),
    Table,
}

/// Today's name of an option that has had another.
fn renamed(option: &str) -> &str {
    match option {
        "slaveOnly" => "clientOnly",
        "masterOnly" => "serverOnly",
        "pi_offset_const" => "step_threshold",
        "pi_f_offset_const" => "first_step_threshold",
        "pi_max_frequency" => "max_frequency",
        other => other,
    }
}

impl Source {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut source, mut place) = (Self::default(), None);
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                place = Some(
                    source
                        .add_line(place, number, line)
                        .with_context(|| format!("line {number}"))?,
                );
            }
        }
        ensure!(place.is_some(), "it has no section, such as [global]");
        Ok(source)
    }

    fn add_line(&mut self, place: Option<Place>, number: usize, line: &str) -> Result<Place> {
        if let Some(rest) = line.strip_prefix('[') {
            let name = rest
                .strip_suffix(']')
                .context("expected a section's name in brackets, and nothing after it")?
                .trim();
            return Ok(match &*name.to_ascii_lowercase() {
                "global" => Place::Global,
                "unicast_master_table" => {
                    ensure!(
                        self.tables.len() < MAX_PORTS,
                        "there are more than {MAX_PORTS} tables of masters"
                    );
                    self.tables.push(MasterTable::default());
                    Place::Table
                }
                "security_association" => bail!(
                    "[security_association] begins an sa_file, which we read as it is: name it in ptp.sa-file"
                ),
                _ => Place::Port(self.add_port(name)?),
            });
        }
        // The rest of a line is never shown: in a file that is given by mistake it may be a secret.
        let (option, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (option, value) = (renamed(option), value.trim());
        let place =
            place.context("it comes before any section, so this is no configuration of ptp4l")?;
        let is_name = option.bytes().all(|own| own.is_ascii_alphanumeric() || b"_.".contains(&own));
        ensure!(is_name && !value.is_empty(), "expected an option's name, a space and its value");
        let section = match (place, self.tables.last_mut()) {
            (Place::Table, Some(table))
                if ["udpv4", "udpv6", "l2"].contains(&&*option.to_ascii_lowercase()) =>
            {
                table.addresses.push(value.into());
                table.transports.push(option.into());
                return Ok(place);
            }
            (Place::Table, Some(table)) => &mut table.options,
            (Place::Port(index), _) => &mut self.ports[index].1,
            _ => &mut self.global,
        };
        section.insert(option.into(), Entry { value: value.into(), line: Some(number) });
        Ok(place)
    }

    /// Returns its index, whether or not it is new.
    pub(super) fn add_port(&mut self, interface: &str) -> Result<usize> {
        if let Some(index) = self.ports.iter().position(|own| own.0 == interface) {
            return Ok(index);
        }
        ensure!(self.ports.len() < MAX_PORTS, "a node has at most {MAX_PORTS} ports");
        ensure!(!interface.is_empty(), "an interface has no name");
        self.ports.push((interface.into(), Section::new()));
        Ok(self.ports.len() - 1)
    }

    /// Takes `NAME=VALUE`, which overrides the file's `[global]`.
    pub(super) fn add_option(&mut self, text: &str) -> Result<()> {
        let (option, value) =
            text.split_once('=').context("--option takes NAME=VALUE, such as clientOnly=1")?;
        let entry = Entry { value: value.trim().into(), line: None };
        self.global.insert(renamed(option.trim().trim_start_matches('-')).into(), entry);
        Ok(())
    }
}
