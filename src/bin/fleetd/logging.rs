//! Sets up the log. It goes to the journal, with its fields, if standard error leads there, and
//! otherwise to standard error as lines.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::subscriber::Interest;
use tracing::{Level, Metadata};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::escaping::{Escaping, print_error_line};

/// The prefix by which the journal knows a line on a stream to be an error.
const JOURNAL_ERROR_PREFIX: &str = "<3>";

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// What this process has been started as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Daemon,
    /// A subcommand, which soon ends.
    Command,
}

/// Installs the logger of the whole process.
pub fn init(program: Program) {
    // The libraries have many spans and events for each request, which must cost nothing.
    let filter =
        dynamic_filter_fn(|metadata, _| is_logged(metadata, VERBOSE.load(Ordering::Relaxed)))
            .with_max_level_hint(Level::DEBUG)
            .with_callsite_filter(|metadata| {
                if is_logged(metadata, true) { Interest::sometimes() } else { Interest::never() }
            });
    tracing_subscriber::registry().with(Escaping(output(program)).with_filter(filter)).init();
}

/// Turns fleetd's own debug messages on or off.
pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Prints the error that ends the process. It goes on the stream, which the journal knows to be the
/// daemon's even after the daemon has gone.
pub fn fatal(error: &anyhow::Error) {
    let priority = if stderr_is_the_journal() { JOURNAL_ERROR_PREFIX } else { "" };
    print_error_line(&format!("{priority}Error: {error:#}"));
}

fn output(program: Program) -> Box<dyn Layer<Registry> + Send + Sync> {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // The journal cannot tell whose a message is once its sender has gone, so commands write lines.
    if program == Program::Command {
        return lines.without_time().boxed();
    }
    if !stderr_is_the_journal() {
        return lines.boxed();
    }
    let Ok(journal) = tracing_journald::layer() else {
        // The lines reach the journal all the same, and it adds the time itself.
        return lines.without_time().boxed();
    };
    let priorities = PriorityMappings {
        info: Priority::Informational,
        debug: Priority::Debug,
        ..PriorityMappings::new()
    };
    journal.with_field_prefix(Some("FLEET".into())).with_priority_mappings(priorities).boxed()
}

/// Other crates may log only errors, and no span is logged.
fn is_logged(metadata: &Metadata, is_verbose: bool) -> bool {
    let most_verbose = if !metadata.target().starts_with("fleet") {
        Level::ERROR
    } else if is_verbose {
        Level::DEBUG
    } else {
        Level::INFO
    };
    metadata.is_event() && *metadata.level() <= most_verbose
}

/// `JOURNAL_STREAM` is inherited, so it may name another process's stream and must be compared.
fn stderr_is_the_journal() -> bool {
    let Ok(stderr) = std::fs::metadata("/proc/self/fd/2") else { return false };
    let stream = format!("{}:{}", stderr.dev(), stderr.ino());
    std::env::var("JOURNAL_STREAM") == Ok(stream)
}
