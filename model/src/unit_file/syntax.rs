//! Splits a unit file into sections and options, by systemd's rules.
//!
//! There are two exceptions, for marks that editors add unseen: blanks after a `\`, and a byte
//! order mark before a comment. Such a file is read as the clean file would be, and the marks are
//! cut from the copy that systemd gets, so that the two still agree.
//!
//! systemd also ends a line at a lone CR or a NUL. [`check`](crate::check) refuses both.

use std::ops::Range;

use super::option::UnitOption;
use crate::problem::Problem;
use crate::text::words::BLANKS;

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

/// A `[Section]` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub name: String,
    pub span: Range<usize>,
}

/// A line that its author may have meant otherwise than it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Anomaly {
    /// systemd ignores a line that comes before the first section.
    BeforeFirstSection(Range<usize>),
    /// systemd ignores a line that has no `=`.
    NoEquals(Range<usize>),
    /// systemd refuses the whole file for a malformed header.
    BadHeader(Problem),
    /// Blanks follow the `\` at the end of `line`, and `next` is the line that was joined to it.
    PaddedBackslash { line: Range<usize>, next: Range<usize> },
}

impl Anomaly {
    /// The syntax error that this line is, if it is one.
    pub fn error(&self) -> Option<Problem> {
        match self {
            Self::BadHeader(problem) => Some(problem.clone()),
            Self::NoEquals(span) => {
                let help = "write `Name=value`, or end the line before with `\\` to continue it";
                Some(Problem::error("this line has no `=`", help).at(span))
            }
            Self::BeforeFirstSection(_) | Self::PaddedBackslash { .. } => None,
        }
    }
}

/// What a file holds. Every text has one, however malformed it is.
#[derive(Default)]
pub(crate) struct Syntax {
    pub options: Vec<UnitOption>,
    pub headers: Vec<Header>,
    pub anomalies: Vec<Anomaly>,
    /// These are the bytes that systemd must not see, in the order of the file.
    cuts: Vec<Range<usize>>,
}

/// One line of the file, without its line feed.
struct Line<'a> {
    /// This is the line with its indent, up to its last character that is not a blank.
    text: &'a str,
    /// These are the blanks after that, with the CR of a CRLF.
    padding: &'a str,
    /// This is where `text` starts in the file.
    start: usize,
}

impl<'a> Line<'a> {
    fn new(raw: &'a str, start: usize) -> Self {
        let text = raw.trim_end_matches(BLANKS);
        Self { text, padding: &raw[text.len()..], start }
    }

    fn content(&self) -> &'a str {
        self.text.trim_start_matches(BLANKS)
    }

    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn span(&self) -> Range<usize> {
        self.end() - self.content().len()..self.end()
    }

    fn is_comment(&self) -> bool {
        self.content().starts_with(['#', ';'])
    }

    /// Backslashes escape each other in pairs, so only an odd one out continues the line.
    fn continues(&self) -> bool {
        let final_backslashes = self.text.bytes().rev().take_while(|&byte| byte == b'\\').count();
        final_backslashes % 2 == 1
    }

    /// The padding that is no part of the line's ending.
    fn stray_padding(&self) -> &'a str {
        self.padding.strip_suffix('\r').unwrap_or(self.padding)
    }

    fn without_byte_order_mark(&self) -> Option<Self> {
        let text = self.text.strip_prefix(BYTE_ORDER_MARK)?;
        Some(Self { text, padding: self.padding, start: self.start + BYTE_ORDER_MARK.len_utf8() })
    }
}

impl Syntax {
    /// Splits the text into statements, and notes what is unusual about them.
    pub fn read(text: &str) -> Self {
        let mut syntax = Self::default();
        // These lines make up the statement that is being read.
        let mut statement: Vec<Line> = Vec::new();
        let mut mark_seen = false;
        let mut next_start = 0;
        for raw in text.split('\n') {
            let mut line = Line::new(raw, next_start);
            next_start += raw.len() + 1;
            if line.is_comment() {
                // To systemd a second CR is an empty line, which would end the statement.
                if !statement.is_empty() && line.stray_padding().contains('\r') {
                    syntax.cut_padding(&line);
                }
                continue;
            }
            // systemd drops the first mark that starts a line, on whichever line that is.
            if !mark_seen && let Some(rest) = line.without_byte_order_mark() {
                // It looks for a comment before it drops the mark, so it would continue this one.
                if line.start == 0 && rest.is_comment() {
                    if rest.continues() {
                        syntax.cuts.push(line.start..rest.start);
                    } else {
                        mark_seen = true;
                    }
                    continue;
                }
                mark_seen = true;
                line = rest;
            }
            syntax.note_padding(statement.last(), &line);
            let continues = line.continues();
            statement.push(line);
            if !continues {
                syntax.add_statement(&statement);
                statement.clear();
            }
        }
        syntax.add_statement(&statement);
        syntax
    }

    /// `text` as systemd must be given it, if that is not `text` itself.
    pub fn repaired(&self, text: &str) -> Option<String> {
        if self.cuts.is_empty() {
            return None;
        }
        let mut repaired = String::with_capacity(text.len());
        let mut kept_from = 0;
        for cut in &self.cuts {
            repaired.push_str(&text[kept_from..cut.start]);
            kept_from = cut.end;
        }
        Some(repaired + &text[kept_from..])
    }

    fn cut_padding(&mut self, line: &Line) {
        self.cuts.push(line.end()..line.end() + line.stray_padding().len());
    }

    /// Deals with blanks after a `\`, on this line and on the one that it continues.
    fn note_padding(&mut self, previous: Option<&Line>, line: &Line) {
        if let Some(padded) = previous
            && !padded.stray_padding().is_empty()
        {
            self.anomalies
                .push(Anomaly::PaddedBackslash { line: padded.span(), next: line.span() });
        }
        if line.continues() && !line.stray_padding().is_empty() {
            self.cut_padding(line);
        }
    }

    /// Adds one statement: a line, and the lines that it continues onto.
    fn add_statement(&mut self, lines: &[Line]) {
        let Some(first) = lines.first() else { return };
        let Some(last) = lines.iter().rfind(|line| !line.text.is_empty()) else { return };
        let span = first.span().start..last.end();
        let joined = join(lines);
        let statement = joined.trim_matches(BLANKS);
        if statement.is_empty() {
            return;
        }
        if let Some(rest) = statement.strip_prefix('[') {
            self.add_header(rest, span);
            return;
        }
        let Some(header) = self.headers.last() else {
            self.anomalies.push(Anomaly::BeforeFirstSection(span));
            return;
        };
        let Some((name, value)) = statement.split_once('=') else {
            self.anomalies.push(Anomaly::NoEquals(span));
            return;
        };
        self.options.push(UnitOption {
            section: header.name.clone(),
            name: name.trim_matches(BLANKS).to_owned(),
            value: value.trim_matches(BLANKS).to_owned(),
            folded: folded_value(lines),
            span,
        });
    }

    /// Adds a header, even a malformed one. `rest` is what follows the `[`.
    fn add_header(&mut self, rest: &str, span: Range<usize>) {
        if let Err(problem) = check_header(rest) {
            self.anomalies.push(Anomaly::BadHeader(problem.at(&span)));
        }
        let name = rest.split_once(']').map_or(rest, |(name, _)| name);
        self.headers.push(Header { name: name.to_owned(), span });
    }
}

/// Fails if systemd would refuse the header. `rest` is what follows the `[`.
fn check_header(rest: &str) -> Result<(), Problem> {
    let Some((name, after)) = rest.split_once(']') else {
        return Err(Problem::error("this section's name is not closed", "end it with `]`"));
    };
    if !after.is_empty() {
        let help = "give it a line of its own";
        return Err(Problem::error("text follows this section's name", help));
    }
    if name.contains(|c: char| c.is_ascii_control() || matches!(c, '"' | '\'' | '\\')) {
        let message = "this section's name holds a quote, a backslash or a control character";
        return Err(Problem::error(message, "remove it"));
    }
    Ok(())
}

/// The lines as one, with a blank in place of each `\` that continues.
fn join(lines: &[Line]) -> String {
    let mut joined = String::new();
    for line in lines {
        joined.push_str(line.text);
        if line.continues() {
            joined.pop();
            joined.push(' ');
        }
    }
    joined
}

/// The value of an option with its line breaks, if it has any.
fn folded_value(lines: &[Line]) -> Option<String> {
    // The name may be continued too, so the value starts on the first line that has a `=`.
    let value_start = lines.iter().position(|line| line.text.contains('='))?;
    let (first, rest) = lines[value_start..].split_first()?;
    if !first.continues() {
        return None;
    }
    let (_, value) = first.text.split_once('=')?;
    let mut folded = value.trim_start_matches(BLANKS).to_owned();
    for line in rest {
        folded.push('\n');
        folded.push_str(line.text);
    }
    // At the end of the file, no empty line is there to close the value.
    if rest.last().unwrap_or(first).continues() {
        folded.push('\n');
    }
    Some(folded)
}
