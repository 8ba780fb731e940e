//! Printing what a run prints: as it comes, and whatever is left when it has ended.

use anyhow::{Result, bail, ensure};
use fleet_client::{Client, Streaming};
use fleet_model::{JournalEntry, Run, RunEnd, UnitName};
use fleet_proto::v1::inspect_output::Part;
use fleet_proto::v1::inspect_request::RunOutput;
use fleet_proto::v1::{InspectOutput, InspectRequest};

use crate::output::{Content, Stream, complain, describe};

/// Where a job's lines go, and what is put before each.
#[derive(Clone)]
pub(super) struct Sink {
    pub stream: Stream,
    pub prefix: String,
}

/// The output of one run.
pub(super) struct OutputRelay<'a> {
    client: &'a Client,
    job: &'a UnitName,
    sink: &'a Sink,
    journal: Option<Streaming<InspectOutput>>,
    /// An entry that is too long for one message comes in pieces.
    unfinished: Vec<u8>,
    /// The journal's cursor of the last line that has been printed.
    cursor: String,
    complaint: String,
}

impl<'a> OutputRelay<'a> {
    pub fn new(client: &'a Client, job: &'a UnitName, sink: &'a Sink) -> Self {
        let (unfinished, cursor, complaint) = Default::default();
        Self { client, job, sink, journal: None, unfinished, cursor, complaint }
    }

    pub fn is_open(&self) -> bool {
        self.journal.is_some()
    }

    /// Asks the run's machine for the lines that have not been printed.
    pub async fn open(&mut self, run: &Run) -> Result<()> {
        self.journal = None;
        self.unfinished.clear();
        let (Some(machine), Some(started)) = (run.machine(), run.started) else { return Ok(()) };
        let ended = run.end.as_ref().map(|end| end.at.0);
        let request = InspectRequest {
            unit: self.job.to_string(),
            machine: machine.to_string(),
            journal: None,
            run_output: Some(RunOutput { started: started.0, ended, after: self.cursor.clone() }),
        };
        self.journal = self.client.inspect(request).await?;
        ensure!(self.is_open(), "the API has no way to the journal of machine {}", machine.short());
        Ok(())
    }

    /// Prints the next line, if the next message completes one. At the journal's end, or after an
    /// error, the relay is no longer open. This is cancel safe.
    pub async fn relay_next(&mut self) -> Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let message = self.client.next(journal).await;
        let outcome = message.map_err(Into::into).and_then(|message| self.take(message.part));
        if outcome.is_err() {
            self.journal = None;
        }
        outcome
    }

    fn take(&mut self, part: Option<Part>) -> Result<()> {
        match part {
            Some(Part::Stdout(piece)) => {
                self.unfinished.extend(piece);
                if self.unfinished.ends_with(b"\n") {
                    let entry = JournalEntry::parse(&std::mem::take(&mut self.unfinished))?;
                    self.print(&entry.line());
                    self.cursor = entry.cursor;
                }
            }
            Some(Part::Stderr(line)) => self.complaint = String::from_utf8_lossy(&line).into(),
            Some(Part::ExitCode(0)) => self.journal = None,
            Some(Part::ExitCode(_)) => bail!("journalctl has failed: {}", self.complaint.trim()),
            None => {}
        }
        Ok(())
    }

    /// Prints all that is left of a run that has ended. Its record has all of a short output.
    pub async fn finish(mut self, run: &Run, end: &RunEnd) {
        let has_printed = !self.cursor.is_empty();
        if end.output.is_whole && !has_printed {
            return self.print(end.output.tail.as_bytes());
        }
        let rest = async {
            self.open(run).await?;
            while self.is_open() {
                self.relay_next().await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = rest.await {
            complain!(
                "{}WARNING: some output may be missing: {}",
                self.sink.prefix,
                describe(&error)
            );
            if self.cursor.is_empty() {
                self.print(end.output.tail.as_bytes());
            }
        }
    }

    /// A reader that has gone, such as `head`, is no reason to cancel the run.
    fn print(&self, lines: &[u8]) {
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            self.sink.stream.relay(&[self.sink.prefix.as_bytes(), line].concat(), Content::Data);
        }
    }
}
