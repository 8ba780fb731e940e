//! How fleet and fleetd 2.0 read a unit file. The texts that they stored keep that meaning.
//!
//! They dropped no comment inside a continued value, let any final `\` continue a line or a
//! comment, took all of Unicode's white space for blanks, and let no empty value reset an option.
//! systemd was then given their canonical text, and read that by its own rules.

use super::option::{UnitOption, canonical};
use super::syntax::{BYTE_ORDER_MARK, Syntax};
use crate::text::words::BLANKS;

/// What a file means under the legacy reading.
pub(super) struct Legacy {
    /// This is the text that was hashed, and that systemd was given.
    pub canonical: String,
    /// These are fleetd's own sections as fleetd read them, and the others as systemd read
    /// `canonical`.
    pub options: Vec<UnitOption>,
}

impl Legacy {
    /// Returns `None` if the text was a syntax error, and so was never stored.
    pub fn read(text: &str) -> Option<Self> {
        let written = parse_options(text)?;
        let canonical = canonical(&written);
        let mut options = Syntax::read(&canonical).options;
        options.retain(|option| !option.is_read_by_fleetd());
        for option in written {
            if option.is_read_by_fleetd() && !option.value.is_empty() {
                options.push(option);
            }
        }
        Some(Self { canonical, options })
    }
}

/// Whether the two readings might split the text differently. This is false for nearly every file,
/// which then need not be read twice.
pub(super) fn may_split_differently(text: &str) -> bool {
    let body = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let is_exotic = |c: char| c == BYTE_ORDER_MARK || (c.is_whitespace() && !BLANKS.contains(&c));
    if body.contains(is_exotic) {
        return true;
    }
    let mut in_section = false;
    let mut in_value = false;
    for line in body.split('\n').map(|line| line.trim_matches(BLANKS)) {
        let is_comment = line.starts_with(['#', ';']);
        let is_header = line.starts_with('[');
        let continues = line.ends_with('\\');
        let is_option = in_value || (in_section && !is_header && line.contains('='));
        let has_comment_in_continuation = is_comment && (continues || in_value);
        let continues_outside_option = continues && !is_option;
        let ends_in_escaped_backslash = line.ends_with("\\\\");
        if has_comment_in_continuation || continues_outside_option || ends_in_escaped_backslash {
            return true;
        }
        in_section |= is_header;
        in_value = continues;
    }
    false
}

/// The options as the legacy rules split them, or `None` for a syntax error.
fn parse_options(text: &str) -> Option<Vec<UnitOption>> {
    let mut lines = text.trim_start_matches(BYTE_ORDER_MARK).split('\n').map(str::trim_end);
    let mut section = None;
    let mut options = Vec::new();
    while let Some(line) = lines.next().map(str::trim_start) {
        if line.starts_with(['#', ';']) {
            // A comment took the lines that it continued onto with it.
            with_continuation(line, &mut lines);
        } else if let Some(rest) = line.strip_prefix('[') {
            let name = rest.strip_suffix(']')?;
            if name.contains(']') {
                return None;
            }
            section = Some(name);
        } else if let Some(section) = section
            && !line.is_empty()
        {
            let (name, value) = line.split_once('=')?;
            let folded = with_continuation(value.trim_start(), &mut lines);
            options.push(UnitOption {
                section: section.to_owned(),
                name: name.trim().to_owned(),
                value: folded.replace("\\\n", " ").trim().to_owned(),
                folded: Some(folded),
                span: 0..0,
            });
        }
    }
    Some(options)
}

/// `first` and the lines that it continues onto, which are taken from `rest`.
fn with_continuation<'a>(first: &str, rest: &mut impl Iterator<Item = &'a str>) -> String {
    let mut text = first.to_owned();
    while text.ends_with('\\') {
        text.push('\n');
        text.push_str(rest.next().unwrap_or_default());
    }
    text
}
