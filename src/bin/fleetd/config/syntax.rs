//! The syntax of fleet.conf: `key=value` lines, with no sections.

const COMMENT_MARKS: [char; 2] = ['#', ';'];
const BYTE_ORDER_MARK: char = '\u{feff}';

/// One setting, as the file gives it.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// The key, in lower case.
    pub key: String,
    /// The value, without its quotes or a comment.
    pub value: String,
    /// The number of the line that it begins on, from 1.
    pub line: usize,
}

/// A line that cannot be read. The error never quotes the line, which may hold a password.
#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub reason: Reason,
}

/// What is wrong with a line.
#[derive(Debug, thiserror::Error)]
pub enum Reason {
    #[error("this file has no sections; remove the line")]
    Section,
    #[error("expected key=value")]
    NoEqualsSign,
    #[error("text follows the closing quote")]
    TextAfterQuote,
    #[error("a quote is left open")]
    OpenQuote,
}

/// Reads the settings of a file, in their order.
pub fn parse(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let mut entries = Vec::new();
    let mut lines = text.trim_start_matches(BYTE_ORDER_MARK).lines().map(str::trim).zip(1..);
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(COMMENT_MARKS) {
            continue;
        }
        let error = |reason| SyntaxError { line, reason };
        if first.starts_with('[') {
            return Err(error(Reason::Section));
        }
        // A backslash at the end of a line joins the next one to it.
        let mut joined = first.to_owned();
        while joined.ends_with('\\') {
            joined.pop();
            if let Some((next, _)) = lines.next() {
                joined.push_str(next);
            }
        }
        let (key, value) = joined.split_once('=').ok_or(error(Reason::NoEqualsSign))?;
        let value = parse_value(value.trim()).map_err(error)?;
        entries.push(Entry { key: key.trim().to_lowercase(), value, line });
    }
    Ok(entries)
}

/// Takes the quotes and any comment off a value.
fn parse_value(raw: &str) -> Result<String, Reason> {
    let mut chars = raw.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        return Ok(without_comment(raw).to_owned());
    };
    let mut value = String::new();
    loop {
        match chars.next().ok_or(Reason::OpenQuote)? {
            // A backslash escapes only the quote and itself.
            '\\' if chars.as_str().starts_with([quote, '\\']) => value.extend(chars.next()),
            c if c == quote => break,
            c => value.push(c),
        }
    }
    let after_quote = without_comment(chars.as_str());
    if after_quote.is_empty() {
        Ok(value)
    } else if after_quote.starts_with(',') {
        // This is a list whose items are each in quotes. Its own parser takes them off.
        Ok(without_comment(raw).to_owned())
    } else {
        Err(Reason::TextAfterQuote)
    }
}

fn without_comment(text: &str) -> &str {
    text.split_once(COMMENT_MARKS).map_or(text, |(before, _)| before).trim()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).unwrap().iter().map(|entry| format!("{}={}", entry.key, entry.value)).collect()
    }

    #[test]
    fn quotes_comments_and_continuations_are_read() {
        let text = "; c\nA = 1 # c\nb=\"x#y\" ; c\nc='it\\'s'\nd=1,\\\n  2\ne=\nf=\"1\", \"2\"";
        assert_eq!(pairs(text), ["a=1", "b=x#y", "c=it's", "d=1,2", "e=", "f=\"1\", \"2\""]);
    }

    #[test]
    fn errors_name_their_line() {
        for text in ["a=1\noops", "a=1\n[fleet]", "\na=\"1", "\na='1' 2"] {
            assert_eq!(parse(text).unwrap_err().line, 2, "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_quoted_value_is_read_back_however_the_file_was_saved(
            value in r"[^\n\r]{0,12}",
            quote in "[\"']",
            bom in "\u{feff}?",
            gap in "[ \t]?",
            end in "(\r?\n)?",
        ) {
            let escaped = value.replace('\\', "\\\\").replace(&quote, &format!("\\{quote}"));
            let text = format!("{bom}Key{gap}={gap}{quote}{escaped}{quote}{gap}{end}");
            prop_assert_eq!(pairs(&text), [format!("key={value}")]);
        }

        #[test]
        fn any_text_gives_entries_or_one_of_its_lines(text in r#"[a=é"'\\#\[, \r\n]{0,30}"#) {
            if let Err(SyntaxError { line, .. }) = parse(&text) {
                prop_assert!((1..=text.lines().count()).contains(&line));
            }
        }
    }
}
