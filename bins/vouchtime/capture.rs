//! Writes frames to a pcap file with nanosecond times.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use vouchtime_wire::Span;

pub(crate) struct Capture {
    path: PathBuf,
    writer: PcapWriter<BufWriter<File>>,
}

impl Capture {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let header =
            PcapHeader { ts_resolution: PcapTsResolution::NanoSecond, ..PcapHeader::default() };
        let open =
            || anyhow::Ok(PcapWriter::with_header(BufWriter::new(File::create(path)?), header)?);
        Ok(Self { writer: open().with_context(|| cannot_write(path))?, path: path.into() })
    }

    /// `time` counts from 1970.
    pub(crate) fn write(&mut self, time: Span, frame: &[u8]) -> Result<()> {
        let packet = PcapPacket::new(time.as_duration(), frame.len() as u32, frame)?;
        self.writer.write_packet(&packet).map(drop).with_context(|| cannot_write(&self.path))
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.writer.flush().with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the capture {}", path.display())
}
