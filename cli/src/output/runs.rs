//! How the runs of jobs are printed.

use fleet_client::decode::ListedRun;
use fleet_model::{Run, RunCause, RunOutput, UnitName, WallTime};
use serde_json::{Value, json};

use super::format::non_empty;
use super::stream::Stream;
use super::write::print_line;

pub(crate) fn exit_status(run: &Run) -> Option<u8> {
    Some(run.end.as_ref()?.exit?.status())
}

/// How long the run took. It is empty unless it has both started and ended.
pub(crate) fn duration(run: &Run) -> String {
    let Some(duration) = run.duration() else { return String::new() };
    match duration.as_secs_f64() {
        seconds @ ..60.0 => format!("{seconds:.1}s"),
        seconds => format!("{}m{:02}s", seconds as u64 / 60, seconds as u64 % 60),
    }
}

/// Why the run has not succeeded, or what it waits for.
pub(crate) fn detail(listed: &ListedRun) -> &str {
    listed.run.end.as_ref().map_or(&listed.obstacle, |end| &end.detail)
}

pub(crate) fn json(job: &UnitName, run: &Run) -> Value {
    let time = |time: Option<WallTime>| time.map(|time| time.to_string());
    let end = run.end.as_ref();
    json!({
        "job": job,
        "run": run.number,
        "cause": match run.cause {
            RunCause::Slot(_) => "schedule",
            RunCause::Version => "version",
            RunCause::Command(_) => "command",
        },
        "slot": time(run.slot()),
        "attempt": run.attempt,
        "hash": run.version.to_string(),
        "machine": run.machine(),
        "state": run.state(),
        "due": run.due.to_string(),
        "started": time(run.started),
        "ended": time(end.map(|end| end.at)),
        "exit": exit_status(run),
        "detail": end.and_then(|end| non_empty(&end.detail)),
        "output": end.and_then(|end| non_empty(&end.output.tail)),
    })
}

pub(crate) fn listed_json(listed: &ListedRun) -> Value {
    let mut value = json(&listed.job, &listed.run);
    value["detail"] = non_empty(detail(listed)).into();
    value
}

/// Prints the output that the run's record has, indented below a heading.
pub(crate) fn print_output(stream: Stream, ListedRun { job, run, .. }: &ListedRun) {
    let Some(RunOutput { tail, is_whole }) = run.end.as_ref().map(|end| &end.output) else {
        return;
    };
    if tail.is_empty() {
        return;
    }
    let part = if *is_whole { "The output" } else { "The end of the output" };
    print_line(stream, format_args!("{part} of {job}, run {}:", run.number));
    for line in tail.lines() {
        print_line(stream, format_args!("  {line}"));
    }
}
