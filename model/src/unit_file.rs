//! The syntax of unit files, their canonical text and their two digests.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{InvalidName, Problem};

/// SHA-1 of the canonical text. Users see it, and only a change of it restarts a unit.
pub type UnitHash = Sum<20>;
/// SHA-256 of the text as submitted. The registry stores the text under it.
pub type TextId = Sum<32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum<const N: usize>(pub [u8; N]);

impl<const N: usize> Default for Sum<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Display for Sum<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl<const N: usize> TryFrom<&[u8]> for Sum<N> {
    type Error = std::array::TryFromSliceError;

    fn try_from(bytes: &[u8]) -> Result<Self, Self::Error> {
        bytes.try_into().map(Self)
    }
}

impl<const N: usize> FromStr for Sum<N> {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|error| InvalidName::new("digest", text, error.to_string()))?;
        Ok(Self(bytes))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitOption {
    pub section: String,
    pub name: String,
    /// A continued value keeps each backslash, newline and indent.
    pub value: String,
    pub(crate) span: Range<usize>,
}

/// Lines that are no part of the unit, but that its author may have meant to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Skipped {
    BeforeFirstSection,
    AfterContinuedComment,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitFile {
    text: String,
    options: Vec<UnitOption>,
    pub(crate) headers: Vec<(String, Range<usize>)>,
    pub(crate) skipped: Vec<(Skipped, Range<usize>)>,
    id: TextId,
    hash: UnitHash,
}

impl UnitFile {
    pub fn parse(text: impl Into<String>) -> Result<Self, Problem> {
        let text = text.into();
        let (mut options, mut headers, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        let mut lines = lines(&text).into_iter();
        while let Some(line) = lines.next() {
            let content = line.text.trim_start();
            if content.starts_with(['#', ';']) {
                let swallowed = continuation(&line, &mut lines).into_iter();
                skipped.extend(swallowed.map(|line| (Skipped::AfterContinuedComment, line.span)));
            } else if content.starts_with('[') {
                headers.push((section_name(&line)?, line.span));
            } else if !content.is_empty() {
                match headers.last() {
                    Some((section, _)) => options.push(option(section, &line, &mut lines)?),
                    None => skipped.push((Skipped::BeforeFirstSection, line.span)),
                }
            }
        }
        let id = Sum(Sha256::digest(&text).into());
        let hash = Sum(Sha1::digest(canonical(&options)).into());
        Ok(Self { text, options, headers, skipped, id, hash })
    }

    /// The text for options given one by one, as section, name and value.
    pub fn compose<'a>(options: impl IntoIterator<Item = [&'a str; 3]>) -> Result<String, Problem> {
        let option = |[section, name, value]: [&str; 3]| {
            let mut lines = value.split('\n').rev().skip(1);
            let fits = !section.is_empty()
                && !section.contains([']', '\n'])
                && !name.trim().is_empty()
                && !name.contains(['=', '\n'])
                && !name.trim_start().starts_with(['[', '#', ';'])
                && lines.all(|line| line.trim_end().ends_with('\\'));
            let [section, name, value] = [section, name, value].map(str::to_owned);
            if !fits {
                let message = format!("option {name:?} of section {section:?} cannot be written");
                return Err(Problem::error(
                    message,
                    "name both, and put a `\\` before each line break",
                ));
            }
            Ok(UnitOption { section, name, value, span: 0..0 })
        };
        Ok(canonical(&options.into_iter().map(option).collect::<Result<Vec<_>, _>>()?))
    }

    /// The text as it was submitted.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that is hashed, and that systemd is given.
    pub fn canonical(&self) -> String {
        canonical(&self.options)
    }

    pub fn id(&self) -> TextId {
        self.id
    }

    pub fn hash(&self) -> UnitHash {
        self.hash
    }

    pub fn options(&self) -> &[UnitOption] {
        &self.options
    }

    pub fn description(&self) -> Option<&str> {
        self.values("Unit", "Description").next()
    }

    pub(crate) fn section(&self, section: &str) -> impl Iterator<Item = &UnitOption> {
        self.options.iter().filter(move |option| option.section == section)
    }

    pub(crate) fn values(&self, section: &str, name: &str) -> impl Iterator<Item = &str> {
        self.section(section).filter(move |o| o.name == name).map(|o| o.value.as_str())
    }
}

/// One line without its ending and trailing blanks, which editors add and remove at will.
struct Line<'a> {
    text: &'a str,
    span: Range<usize>,
}

fn lines(text: &str) -> Vec<Line<'_>> {
    let body = text.trim_start_matches('\u{feff}');
    let mut start = text.len() - body.len();
    let mut lines = Vec::new();
    for raw in body.split('\n') {
        let text = raw.trim_end();
        let indent = text.len() - text.trim_start().len();
        lines.push(Line { text, span: start + indent..start + text.len() });
        start += raw.len() + 1;
    }
    lines
}

/// Takes the lines that `first` continues onto.
fn continuation<'a>(first: &Line, rest: &mut impl Iterator<Item = Line<'a>>) -> Vec<Line<'a>> {
    let mut taken = Vec::new();
    let mut continues = first.text.ends_with('\\');
    while continues && let Some(line) = rest.next().filter(|line| !line.text.is_empty()) {
        continues = line.text.ends_with('\\');
        taken.push(line);
    }
    taken
}

fn section_name(line: &Line) -> Result<String, Problem> {
    let problem = match line.text.trim_start().split_at(1).1.split_once(']') {
        Some((name, "")) => return Ok(name.to_owned()),
        Some(_) => Problem::error("text follows this section's name", "give it a line of its own"),
        None => Problem::error("this section's name is not closed", "end it with `]`"),
    };
    Err(problem.at(&line.span))
}

fn option<'a>(
    section: &str,
    line: &Line,
    rest: &mut impl Iterator<Item = Line<'a>>,
) -> Result<UnitOption, Problem> {
    let Some((name, value)) = line.text.split_once('=') else {
        let help = "write `Name=value`, or end the line before with `\\` to continue it";
        return Err(Problem::error("this line has no `=`", help).at(&line.span));
    };
    let mut value = value.trim_start().to_owned();
    let mut span = line.span.clone();
    for next in continuation(line, rest) {
        value.push('\n');
        value.push_str(next.text);
        span.end = next.span.end;
    }
    // Without this newline the canonical text would continue onto the next option.
    if value.ends_with('\\') {
        value.push('\n');
    }
    Ok(UnitOption { section: section.to_owned(), name: name.trim().to_owned(), value, span })
}

fn canonical(options: &[UnitOption]) -> String {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for UnitOption { section, name, value, .. } in options {
        let line = format!("{name}={value}\n");
        match sections.iter_mut().rfind(|(known, _)| known == section) {
            Some((_, text)) => text.push_str(&line),
            None => sections.push((section, format!("[{section}]\n{line}"))),
        }
    }
    sections.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn canonical_of(text: &str) -> String {
        UnitFile::parse(text).unwrap().canonical()
    }

    #[test]
    fn the_hash_is_fleets() {
        let file = UnitFile::parse("# nap\n[Service]\n  ExecStart = /bin/sleep 100").unwrap();
        assert_eq!(file.hash().to_string(), "1c6fb6f3684bafb0c173d8b8b957ceff031180c1");
    }

    #[test]
    fn repeated_sections_merge_and_empty_ones_vanish() {
        let text = "[B]\nx=1\n[Empty]\n[A]\ny=\n[B]\nx=\"2\" ; kept\n";
        assert_eq!(canonical_of(text), "[B]\nx=1\nx=\"2\" ; kept\n\n[A]\ny=\n");
    }

    #[test]
    fn a_continued_value_keeps_its_shape() {
        let text = "[S]\nx=a \\\n  # b \\\n  c\ny=d \\\n\nz=e\n";
        assert_eq!(canonical_of(text), text);
    }

    #[test]
    fn a_continued_comment_swallows_the_next_line() {
        assert_eq!(canonical_of("[S]\n# x=a \\ \n  b\ny=c\n"), "[S]\ny=c\n");
    }

    #[test]
    fn syntax_errors_name_their_line() {
        for (text, expected) in [
            ("[S]\nx=1\noops\n", "line 3: this line has no `=`"),
            ("\n[S\n", "line 2: this section's name is not closed"),
            ("[S] x=1\n", "line 1: text follows"),
        ] {
            let message = UnitFile::parse(text).unwrap_err().describe(text);
            assert!(message.starts_with(expected), "{message}");
        }
    }

    const CLEAN: &str = r"(\[[A-C]\]\n(([a-c]{1,3}=[a-zé=#\[]{0,5}( \\\n {0,2}[a-z#]{1,3}){0,2}|[#;]x|)\n){0,4}){1,3}";

    proptest! {
        #[test]
        fn the_canonical_text_means_the_same(text in r"(\[A\]|[\[\]a=#;é \t\\\r\n]){0,40}") {
            match UnitFile::parse(text.as_str()) {
                Ok(file) => prop_assert_eq!(canonical_of(&file.canonical()), file.canonical()),
                Err(problem) => prop_assert!(text.get(problem.span.unwrap()).is_some()),
            }
        }

        #[test]
        fn how_a_file_was_saved_changes_nothing(clean in CLEAN) {
            for saved in [
                clean.replace('\n', "\r\n"),
                clean.replace('\n', " \t\n"),
                format!("\u{feff}{clean}"),
                clean.trim_end().to_owned(),
            ] {
                prop_assert_eq!(canonical_of(&saved), canonical_of(&clean));
            }
        }
    }
}
