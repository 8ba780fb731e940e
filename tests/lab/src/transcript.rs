//! Transcripts: whole commands, with their exit codes and output, to compare with a snapshot.
//!
//! A test runs its commands through a [`Transcript`], and ends with [`assert_transcript!`]. The
//! expected text is in the folder `snapshots` beside the test, in a file that is named after it.
//! `INSTA_UPDATE=always` writes that file anew, and the diff is then reviewed like code.

use std::cell::RefCell;

use crate::shell::Finished;

/// Patterns for what differs from run to run, and their replacements. The lab's machine IDs and
/// addresses are the same in every run, so they stay as they are.
pub const TRANSCRIPT_FILTERS: [(&str, &str); 4] = [
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?", "[TIME]"),
    (r"unix:///proc/\d+/root/", "unix:///proc/[PID]/root/"),
    (r"(/[^\s/]+)*/\.tmp[[:alnum:]]{6}", "/[TEMP]"),
    (r"(fleetctl|fleetd)( version)? \d+\.\d+\.\d+", "$1$2 [VERSION]"),
];

/// Compares a [`Transcript`] with the calling test's snapshot. Further filters may follow it, each
/// as `pattern => replacement`. The calling crate must depend on insta.
#[macro_export]
macro_rules! assert_transcript {
    ($transcript:expr $(, $pattern:expr => $replacement:expr)* $(,)?) => {{
        let mut settings = insta::Settings::clone_current();
        settings.set_omit_expression(true);
        settings.set_filters($crate::TRANSCRIPT_FILTERS);
        $(settings.add_filter($pattern, $replacement);)*
        let _bound = settings.bind_to_scope();
        insta::assert_snapshot!($transcript.text());
    }};
}

/// Runs fleetctl, and keeps a record of each command.
pub struct Transcript<'a> {
    fleetctl: Box<dyn Fn(&str) -> Finished + 'a>,
    text: RefCell<String>,
}

impl<'a> Transcript<'a> {
    /// `fleetctl` runs the program with the arguments that it is given.
    pub fn new(fleetctl: impl Fn(&str) -> Finished + 'a) -> Self {
        Self { fleetctl: Box::new(fleetctl), text: RefCell::default() }
    }

    /// Runs a command that must exit 0.
    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Finished {
        self.exits(0, arguments)
    }

    /// Runs a command that must exit 1.
    #[track_caller]
    pub fn fails(&self, arguments: &str) -> Finished {
        self.exits(1, arguments)
    }

    /// Runs a command that must exit with `code`. The test states the code itself, so that no
    /// update of a snapshot can turn a success into a failure.
    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &str) -> Finished {
        let finished = (self.fleetctl)(arguments);
        self.record(code, &format!("fleetctl {arguments}"), &finished);
        finished
    }

    /// Adds a command that the test has run in some other way. It must have exited with `code`.
    #[track_caller]
    pub fn record(&self, code: i32, command: &str, finished: &Finished) {
        assert_eq!(finished.code, Some(code), "{command}: {finished:#?}");
        let mut text = self.text.borrow_mut();
        text.push_str(&format!("$ {}\nexit code: {code}\n", command.trim_end()));
        push_stream(&mut text, "stdout", &finished.stdout);
        push_stream(&mut text, "stderr", &finished.stderr);
        text.push('\n');
    }

    /// Adds a remark for the reader of the snapshot, such as what has changed since the last command.
    pub fn note(&self, remark: &str) {
        self.text.borrow_mut().push_str(&format!("# {remark}\n"));
    }

    /// All that has been recorded.
    pub fn text(&self) -> String {
        self.text.borrow().clone()
    }
}

/// Adds a stream's output under its name, unless there was none. What would be invisible in a
/// snapshot is spelled out.
fn push_stream(text: &mut String, name: &str, output: &str) {
    if output.is_empty() {
        return;
    }
    text.push_str(&format!("--- {name}\n"));
    for character in output.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            text.push_str(&format!("<U+{:04X}>", u32::from(character)));
        } else {
            text.push(character);
        }
    }
    if !output.ends_with('\n') {
        text.push_str("<no newline>\n");
    }
}
