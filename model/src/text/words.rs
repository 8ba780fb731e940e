//! Reading lists and booleans from option values.

/// The only characters that systemd takes for white space.
pub(crate) const BLANKS: [char; 4] = [' ', '\t', '\n', '\r'];

/// Splits at blanks outside quotes, and drops the quotes. Returns `None` if a quote is left open.
///
/// A quote opens only at the start of a word or after `=`, so `owner=o'neil` is plain text.
pub(crate) fn words(value: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut open_quote = None;
    for c in value.chars() {
        match open_quote {
            Some(quote) if c == quote => open_quote = None,
            None if matches!(c, '"' | '\'') && (word.is_empty() || word.ends_with('=')) => {
                open_quote = Some(c);
            }
            None if c.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    open_quote.is_none().then_some(words)
}

/// Adds a part of a unit's name to a shell command, so that the shell leaves it as it is.
pub(crate) fn append_for_shell(command: &mut String, part_of_name: &str) {
    // The backslash is a name's only special character, and single quotes already protect it.
    if ends_inside_single_quotes(command) {
        command.push_str(part_of_name);
    } else {
        command.push_str(&part_of_name.replace('\\', "\\\\"));
    }
}

fn ends_inside_single_quotes(command: &str) -> bool {
    let mut open_quote = None;
    let mut chars = command.chars();
    while let Some(c) = chars.next() {
        match open_quote {
            Some(quote) if c == quote => open_quote = None,
            Some('\'') => {}
            _ if c == '\\' => {
                // The next character is escaped, so it opens and closes nothing.
                chars.next();
            }
            None if matches!(c, '"' | '\'') => open_quote = Some(c),
            _ => {}
        }
    }
    open_quote == Some('\'')
}

/// Reads a boolean in any of the spellings that systemd takes.
pub fn parse_boolean(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "1" | "on" | "t" => Some(true),
        "false" | "no" | "n" | "0" | "off" | "f" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_may_be_quoted_either_way_or_not_at_all() {
        for list in ["a=b c=d", "\"a=b\" \"c=d\"", "'a=b'  'c=d'", "a='b' \t\"c=d\""] {
            assert_eq!(words(list).unwrap(), ["a=b", "c=d"], "{list}");
        }
        assert_eq!(words("\"a=b c\" d=o'neil").unwrap(), ["a=b c", "d=o'neil"]);
        assert_eq!(words("\"a=b"), None);
    }
}
