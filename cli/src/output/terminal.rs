//! Progress, for a terminal alone.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use fleet_model::printable;
use indicatif::{ProgressBar, ProgressStyle};

static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// A line on standard error that says what is being waited for, until this is dropped.
pub(crate) struct Spinner(ProgressBar);

impl Spinner {
    pub fn start() -> Self {
        Self::with("{spinner} {elapsed} {wide_msg}")
    }

    /// One with lines of progress above it.
    pub fn with_board() -> Self {
        Self::with("{prefix}{spinner} {elapsed} {wide_msg}")
    }

    fn with(template: &str) -> Self {
        let bar = ProgressBar::new_spinner();
        if !bar.is_hidden() {
            let style = ProgressStyle::with_template(template);
            bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(Duration::from_millis(100));
            *SPINNER.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.clone());
        }
        Self(bar)
    }

    pub fn set_board(&self, lines: String) {
        self.0.set_prefix(printable::text(&lines).into_owned());
    }

    pub fn show(&self, message: String) {
        self.0.set_message(printable::line(&message));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        *SPINNER.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Prints above the spinner, if there is one.
pub(crate) fn above_spinner<T>(print: impl FnOnce() -> T) -> T {
    let spinner = SPINNER.lock().unwrap_or_else(PoisonError::into_inner).clone();
    match spinner {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}
