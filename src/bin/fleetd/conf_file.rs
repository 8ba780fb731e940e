//! The syntax of fleet.conf: `key=value` lines, with no sections.

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// In lower case.
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// An error is a line number and what is wrong there. It never quotes the line, which may hold a
/// password.
pub fn parse(text: &str) -> Result<Vec<Entry>, (usize, &'static str)> {
    let mut entries = Vec::new();
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', ';']) {
            continue;
        }
        if first.starts_with('[') {
            return Err((line, "this file has no sections; remove the line"));
        }
        let mut whole = first.to_owned();
        while whole.ends_with('\\') {
            whole.pop();
            whole.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let (key, value) = whole.split_once('=').ok_or((line, "expected key=value"))?;
        let value = unquote(value.trim()).map_err(|cause| (line, cause))?;
        entries.push(Entry { key: key.trim().to_lowercase(), value, line });
    }
    Ok(entries)
}

fn unquote(raw: &str) -> Result<String, &'static str> {
    let before_comment = |text: &str| text.split(['#', ';']).next().unwrap_or("").trim().to_owned();
    let mut chars = raw.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else { return Ok(before_comment(raw)) };
    let mut value = String::new();
    while let Some(c) = chars.next() {
        match c {
            '\\' if chars.as_str().starts_with([quote, '\\']) => value.extend(chars.next()),
            c if c != quote => value.push(c),
            _ if before_comment(chars.as_str()).is_empty() => return Ok(value),
            // A list whose items are each in quotes.
            _ if chars.as_str().trim_start().starts_with(',') => return Ok(before_comment(raw)),
            _ => return Err("text follows the closing quote"),
        }
    }
    Err("a quote is left open")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).unwrap().iter().map(|entry| format!("{}={}", entry.key, entry.value)).collect()
    }

    #[test]
    fn quotes_comments_and_continuations() {
        let text = "; c\nA = 1 # c\nb=\"x#y\" ; c\nc='it\\'s'\nd=1,\\\n  2\ne=\nf=\"1\", \"2\"";
        assert_eq!(pairs(text), ["a=1", "b=x#y", "c=it's", "d=1,2", "e=", "f=\"1\", \"2\""]);
    }

    #[test]
    fn errors_name_their_line() {
        for text in ["a=1\noops", "a=1\n[fleet]", "\na=\"1", "\na='1' 2"] {
            assert_eq!(parse(text).unwrap_err().0, 2, "{text}");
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
            if let Err((line, _)) = parse(&text) {
                prop_assert!((1..=text.lines().count()).contains(&line));
            }
        }
    }
}
