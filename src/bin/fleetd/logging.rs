//! The log: in the journal with its fields if standard error leads there, and otherwise as lines.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::escaping::{Escaping, print_error_line};

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// The variable is inherited, so it may tell of another process's stream.
fn stderr_is_the_journal() -> bool {
    let stream =
        std::fs::metadata("/proc/self/fd/2").map(|file| format!("{}:{}", file.dev(), file.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// The journal cannot tell whose a message is once its sender has gone, so commands write lines.
pub fn start(is_daemon: bool) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let output = match (is_daemon, stderr_is_the_journal().then(tracing_journald::layer)) {
        (true, Some(Ok(journal))) => {
            let priorities = PriorityMappings {
                info: Priority::Informational,
                debug: Priority::Debug,
                ..PriorityMappings::new()
            };
            journal
                .with_field_prefix(Some("FLEET".into()))
                .with_priority_mappings(priorities)
                .boxed()
        }
        (true, None) => lines.boxed(),
        _ => lines.without_time().boxed(),
    };
    let filter = dynamic_filter_fn(|event, _| {
        let ours = if VERBOSE.load(Ordering::Relaxed) { Level::DEBUG } else { Level::INFO };
        event.is_event()
            && *event.level()
                <= if event.target().starts_with("fleet") { ours } else { Level::ERROR }
    });
    tracing_subscriber::registry().with(Escaping(output).with_filter(filter)).init();
}

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// A daemon's last words go on its stream, which the journal knows to be its own.
pub fn fatal(error: &anyhow::Error) {
    let priority = if stderr_is_the_journal() { "<3>" } else { "" };
    print_error_line(&format!("{priority}Error: {error:#}"));
}
