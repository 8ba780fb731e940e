//! Reads and follows this machine's journal, for the units that it has or has had.
//!
//! Entries are counted and searched here and not by journalctl, whose releases differ in what
//! `--lines` means beside `--since` or `--grep`.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use fleet_model::{UnitName, UnitPattern, WallTime};
use fleet_proto::MAX_LOG_LINES;
use fleet_proto::v1::{JournalBatch, JournalRequest, LogEntry, LogQuery};
use futures_util::{Stream, StreamExt, stream};
use regex_lite::Regex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout};
use tokio::time::{Instant, timeout_at};

use super::journal_entry::EntryParser;
use super::programs::systemd_command;
use crate::convert::parse_patterns;
use crate::daemon::Daemon;
use crate::error::ApiError;

/// How long a search may go back through the journal.
const SEARCH_TIME: Duration = Duration::from_secs(20);
/// How much one machine sends of past entries.
const MAX_BATCH_BYTES: usize = 16 * 1024 * 1024;
/// A larger entry, such as one that holds a core dump, is left out.
const MAX_ENTRY_BYTES: u64 = 1024 * 1024;
const MAX_GREP_BYTES: usize = 1000;
/// journalctl takes only so many matches.
const MAX_UNITS: usize = 2000;
const ENTRIES_PER_BATCH: usize = 32;

/// The regular expression of a query. An empty one passes everything.
pub(crate) struct Grep {
    regex: Regex,
    ignores_case: bool,
}

impl Grep {
    pub fn new(pattern: &str) -> Result<Self, ApiError> {
        let invalid = |why| ApiError::InvalidArgument(format!("the search cannot be used: {why}"));
        if pattern.len() > MAX_GREP_BYTES {
            return Err(invalid(format!("it is over {MAX_GREP_BYTES} bytes")));
        }
        let ignores_case = !pattern.chars().any(char::is_uppercase);
        let regex = Regex::new(pattern).map_err(|error| invalid(error.to_string()))?;
        Ok(Self { regex, ignores_case })
    }

    /// The library's own folding of case knows only ASCII.
    fn passes(&self, entry: &LogEntry) -> bool {
        let message = String::from_utf8_lossy(&entry.message);
        self.regex.is_match(&if self.ignores_case {
            message.to_lowercase().into()
        } else {
            message
        })
    }
}

/// A journalctl that is running. Dropping this kills it.
struct Reader {
    child: Child,
    lines: BufReader<ChildStdout>,
    parser: EntryParser,
}

impl Reader {
    fn start(
        daemon: &Daemon,
        units: &[UnitName],
        query: &LogQuery,
        mode: &[&str],
    ) -> io::Result<Self> {
        let parser = EntryParser::new(units, daemon.machine.clone(), query.all_fields);
        let mut command = systemd_command(daemon, "journalctl");
        command.args(parser.arguments()).args(mode);
        if query.since > 0 {
            command.arg(format!("--since={}", WallTime(query.since).for_journal()));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        // The daemon runs ahead of the workloads, and a long search must not.
        let pid = child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32));
        if let Some(Err(error)) = pid.map(|pid| rustix::process::setpriority_process(Some(pid), 10))
        {
            tracing::debug!("journalctl keeps its priority: {error}");
        }
        let lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Self { child, lines, parser })
    }

    async fn next(&mut self) -> io::Result<Option<LogEntry>> {
        let mut is_in_large_entry = false;
        loop {
            let mut line = Vec::new();
            if (&mut self.lines).take(MAX_ENTRY_BYTES).read_until(b'\n', &mut line).await? == 0 {
                let status = self.child.wait().await?;
                let failure = io::Error::other(format!("journalctl has ended with {status}"));
                return if status.success() { Ok(None) } else { Err(failure) };
            }
            let is_whole = !is_in_large_entry && line.ends_with(b"\n");
            is_in_large_entry = !line.ends_with(b"\n");
            if is_whole && let Some(entry) = self.parser.parse(&line)? {
                return Ok(Some(entry));
            }
        }
    }
}

/// The units of this machine, present or past, that the request picks.
fn units_of(daemon: &Daemon, request: &JournalRequest) -> Result<Vec<UnitName>, ApiError> {
    let patterns = parse_patterns(&request.patterns)?;
    let history = daemon.unit_history.borrow();
    let picked = history.names().filter(|name| UnitPattern::any_matches(&patterns, name));
    let units: Vec<_> = picked.cloned().collect();
    if units.len() > MAX_UNITS {
        return Err(ApiError::InvalidArgument(format!("over {MAX_UNITS} of its units match")));
    }
    Ok(units)
}

/// The latest entries that the request picks.
pub(super) async fn read(
    daemon: &Daemon,
    request: JournalRequest,
) -> Result<JournalBatch, ApiError> {
    let units = units_of(daemon, &request)?;
    let query = request.query.unwrap_or_default();
    let grep = Grep::new(&query.grep)?;
    let read_at = WallTime::now().0;
    let names = units.iter().map(ToString::to_string).collect();
    let mut batch = JournalBatch { units: names, read_at, ..Default::default() };
    if units.is_empty() {
        return Ok(batch);
    }

    let mut reader =
        Reader::start(daemon, &units, &query, &["--reverse"]).map_err(ApiError::Journal)?;
    let deadline = Instant::now() + SEARCH_TIME;
    let mut reached = WallTime(read_at);
    let mut bytes = 0;
    while batch.entries.len() < query.lines.min(MAX_LOG_LINES) as usize {
        let has_room = bytes < MAX_BATCH_BYTES && Instant::now() < deadline;
        let Some(next) = timeout_at(deadline, reader.next()).await.ok().filter(|_| has_room) else {
            batch.cut_short = format!("it has read back only as far as {reached}");
            break;
        };
        let Some(entry) = next.map_err(ApiError::Journal)? else { break };
        reached = WallTime(entry.time);
        let is_ours =
            entry.unit.parse().is_ok_and(|it| daemon.unit_history.borrow().covers(&it, reached));
        if is_ours && grep.passes(&entry) {
            // It may have come in since `read_at`. One that is later than now is from a clock that was wrong.
            batch.read_at = batch.read_at.max(entry.time.min(WallTime::now().0));
            bytes += entry.message.len() + entry.json.len();
            batch.entries.push(entry);
        }
    }
    batch.entries.reverse();
    Ok(batch)
}

/// Every entry that the request picks, as it is written.
pub(super) fn follow(
    daemon: &Daemon,
    request: JournalRequest,
) -> Result<impl Stream<Item = Result<JournalBatch, ApiError>> + use<>, ApiError> {
    let units = units_of(daemon, &request)?;
    if units.is_empty() {
        return Err(ApiError::NotFound("it has had none of the units".into()));
    }
    let query = request.query.unwrap_or_default();
    let grep = Grep::new(&query.grep)?;
    let reader = Reader::start(daemon, &units, &query, &["--follow", "--no-tail"]);
    let start = (reader.map_err(ApiError::Journal)?, grep);

    let entries = stream::try_unfold(start, |(mut reader, grep)| async move {
        while let Some(entry) = reader.next().await.map_err(ApiError::Journal)? {
            if grep.passes(&entry) {
                return Ok(Some((entry, (reader, grep))));
            }
        }
        Ok::<_, ApiError>(None)
    });
    Ok(entries.ready_chunks(ENTRIES_PER_BATCH).map(|entries| {
        let entries = entries.into_iter().collect::<Result<_, _>>()?;
        Ok(JournalBatch { entries, ..Default::default() })
    }))
}
