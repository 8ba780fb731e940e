//! Log lines on standard error.

use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

static VERBOSE: AtomicBool = AtomicBool::new(false);

pub fn start() {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // The journal adds the time itself.
    let lines = match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => lines.without_time().boxed(),
        None => lines.boxed(),
    };
    let filter = dynamic_filter_fn(|event, _| {
        let ours = if VERBOSE.load(Ordering::Relaxed) { Level::DEBUG } else { Level::INFO };
        event.is_event()
            && *event.level()
                <= if event.target().starts_with("fleet") { ours } else { Level::ERROR }
    });
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}
