//! `journal`: the logs of units, which fleetd merges from all the machines that have or have had them.

use anyhow::{Result, bail};
use fleet_client::{Client, Error as ClientError, Streaming, Subscription};
use fleet_model::{UnitName, UnitPattern, printable};
use fleet_proto::MAX_LOG_LINES;
use fleet_proto::v1::{LogEntry, LogQuery, LogsRequest, LogsResponse};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tonic::Code;

use super::logs::{DEFAULT_LINES, journalctl};
use crate::args::Connection;
use crate::args::logs::Journal;
use crate::exit::Exit;
use crate::lookup;
use crate::output::{Content, Reader, Stream, complain};

#[derive(Clone, Copy)]
enum Mode {
    Short,
    Cat,
    Json,
}

impl Mode {
    /// It is `None` for the modes that only journalctl has.
    fn of(args: &Journal) -> Option<Self> {
        match args.output.as_str() {
            _ if args.format.json => Some(Self::Json),
            "json" => Some(Self::Json),
            "short" => Some(Self::Short),
            "cat" => Some(Self::Cat),
            _ => None,
        }
    }
}

pub(super) async fn journal(
    client: &Client,
    connection: &Connection,
    args: &Journal,
) -> Result<Exit> {
    let patterns = lookup::unit_patterns(&args.filter.units)?;
    let single = single_unit(&patterns).filter(|_| args.filter.stack.is_none());
    // journalctl on the unit's own machine can stand in for this, even by SSH.
    let plain = single.filter(|_| args.since.is_none() && args.grep.is_none());
    let is_within_limit = args.lines.is_none_or(|lines| lines <= MAX_LOG_LINES) || plain.is_none();
    let Some(mode) = Mode::of(args).filter(|_| !args.target.ssh && is_within_limit) else {
        let Some(unit) = plain else {
            bail!(
                "--ssh, and any --output but short, cat and json, are for one unit, with no --since or --grep"
            );
        };
        return journalctl(client, connection, unit, args).await;
    };

    let request = request(client, args, mode).await?;
    let opened = open(client, &request).await;
    if let Some(unit) = plain.filter(|_| needs_journalctl(&opened)) {
        return journalctl(client, connection, unit, args).await;
    }
    let (past, stream) = opened?;
    if args.lines.is_none() && past.entries.len() >= MAX_LOG_LINES as usize {
        complain!("WARNING: these are only the last {MAX_LOG_LINES} lines");
    }
    let has_prefix = single.is_none();
    let mut printer =
        Printer { mode, has_prefix, prefix_width: 0, zone: TimeZone::system(), position: 0 };
    if printer.print(&past) == Reader::Gone {
        return Ok(Exit::SUCCESS);
    }
    if args.follow {
        return follow(client, request, stream, printer).await;
    }
    Ok(Exit::success_if(past.gaps.is_empty()))
}

fn single_unit(patterns: &[UnitPattern]) -> Option<&UnitName> {
    let [pattern] = patterns else { return None };
    pattern.single()
}

async fn request(client: &Client, args: &Journal, mode: Mode) -> Result<LogsRequest> {
    let default_lines = if args.since.is_some() { MAX_LOG_LINES } else { DEFAULT_LINES };
    let query = LogQuery {
        lines: args.lines.unwrap_or(default_lines),
        since: args.since.unwrap_or_default().0,
        grep: args.grep.clone().unwrap_or_default(),
        all_fields: matches!(mode, Mode::Json),
    };
    let filter = lookup::unit_filter(client, &args.filter, args.target.machine.as_deref()).await?;
    Ok(LogsRequest { filter: Some(filter), query: Some(query), follow: args.follow })
}

type Opened = Result<(LogsResponse, Streaming<LogsResponse>), ClientError>;

async fn open(client: &Client, request: &LogsRequest) -> Opened {
    let mut stream = client.logs(request.clone()).await?;
    Ok((client.next(&mut stream).await?, stream))
}

/// Whether the API has no way to a machine that has the unit now, or knows of no such machine.
fn needs_journalctl(opened: &Opened) -> bool {
    match opened {
        Ok((past, _)) => past.gaps.iter().any(|gap| gap.current),
        Err(error) => {
            error.has_code(Code::NotFound) || matches!(error, ClientError::Unimplemented { .. })
        }
    }
}

/// After a restart of fleetd, it goes on from the last line that it has printed.
async fn follow(
    client: &Client,
    mut request: LogsRequest,
    stream: Streaming<LogsResponse>,
    mut printer: Printer,
) -> Result<Exit> {
    let mut subscription = Subscription::from_stream(client, stream);
    loop {
        let query = request.query.get_or_insert_default();
        query.since = query.since.max(printer.position.saturating_add(1));
        query.lines = MAX_LOG_LINES;
        let batch = subscription.next(|| client.logs(request.clone()), |_| {}).await?;
        if printer.print(&batch) == Reader::Gone {
            return Ok(Exit::SUCCESS);
        }
    }
}

struct Printer {
    mode: Mode,
    has_prefix: bool,
    /// It grows with the longest name so far, so that the messages line up.
    prefix_width: usize,
    zone: TimeZone,
    /// The time up to which all lines have been printed.
    position: u64,
}

impl Printer {
    fn print(&mut self, batch: &LogsResponse) -> Reader {
        self.position =
            batch.entries.iter().map(|it| it.time).fold(self.position.max(batch.read_at), u64::max);
        self.prefix_width =
            batch.entries.iter().map(|it| prefix(it).len()).fold(self.prefix_width, usize::max);
        let text: Vec<u8> = batch.entries.iter().flat_map(|entry| self.line(entry)).collect();
        let content = if matches!(self.mode, Mode::Cat) { Content::Data } else { Content::Report };
        let reader = Stream::Stdout.relay(&text, content);
        for gap in &batch.gaps {
            complain!("WARNING: {}", gap.detail);
        }
        reader
    }

    fn line(&self, entry: &LogEntry) -> Vec<u8> {
        match self.mode {
            Mode::Json => format!("{}\n", entry.json).into(),
            Mode::Cat => [&entry.message[..], b"\n"].concat(),
            Mode::Short => self.short_line(entry).into(),
        }
    }

    /// This is journalctl's `short`. A message's further lines are indented, so that none of them can
    /// pass for another unit's.
    fn short_line(&self, entry: &LogEntry) -> String {
        let time = Timestamp::from_microsecond(entry.time as i64).unwrap_or_default();
        let time = time.to_zoned_datetime(self.zone.clone()).strftime("%b %d %H:%M:%S").to_string();
        let mut head = format!("{time} {} {}: ", entry.hostname, entry.source);
        if self.has_prefix {
            head = format!("{:1$} | {head}", prefix(entry), self.prefix_width);
        }
        let head = printable::line(&head);
        let next_line = format!("\n{}", " ".repeat(head.chars().count()));
        let message = String::from_utf8_lossy(&entry.message);
        format!("{head}{}\n", message.trim_end_matches('\n').replace('\n', &next_line))
    }
}

fn prefix(entry: &LogEntry) -> &str {
    entry.unit.strip_suffix(".service").unwrap_or(&entry.unit)
}
