//! A line that shows what a command is waiting for. It appears only on a terminal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fleet_model::printable;
use indicatif::{ProgressBar, ProgressStyle};

/// The prefix holds whole lines, which thus come above the spinner's own.
const TEMPLATE: &str = "{prefix}{spinner} {elapsed} {wide_msg}";
const TICK: Duration = Duration::from_millis(100);

/// The spinner that is on the screen. Whatever prints must move it out of the way.
static VISIBLE: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn visible() -> MutexGuard<'static, Option<ProgressBar>> {
    VISIBLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A line on standard error, which is cleared when this is dropped.
pub(crate) struct Spinner(ProgressBar);

impl Spinner {
    /// Shows the line, with the time that has passed.
    pub fn start() -> Self {
        let bar = ProgressBar::new_spinner();
        if !bar.is_hidden() {
            let style = ProgressStyle::with_template(TEMPLATE);
            bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(TICK);
            *visible() = Some(bar.clone());
        }
        Self(bar)
    }

    /// Whether anyone can see it.
    pub fn is_visible(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Says what is being waited for.
    pub fn set_message(&self, message: &str) {
        self.0.set_message(printable::line(message));
    }

    /// Shows these lines, each with its line ending, above the spinner.
    pub fn set_lines_above(&self, lines: &str) {
        self.0.set_prefix(printable::text(lines).into_owned());
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        *visible() = None;
    }
}

/// Hides the spinner, if there is one, while `print` runs.
pub(super) fn above_spinner<T>(print: impl FnOnce() -> T) -> T {
    let spinner = visible().clone();
    match spinner {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}
