//! Splitting a scenario file into titles, commands and comments.

/// What a line of expected output begins with.
pub const OUTPUT_PREFIX: &str = ">";
const TITLE_PREFIX: &str = "== ";

/// A part of a scenario file, other than expected output.
pub enum Item<'a> {
    /// A comment, or an empty line.
    Comment(&'a str),
    /// The line that begins a scenario.
    Title(&'a str),
    Command(Command<'a>),
}

/// A command, with the indented lines below it.
pub struct Command<'a> {
    pub line_number: usize,
    pub line: &'a str,
    indented: Vec<&'a str>,
}

impl<'a> Command<'a> {
    /// The command as it is written in the file.
    pub fn source_lines(&self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.line).chain(self.indented.iter().copied())
    }

    /// The indented lines, which are the `[X-Fleet]` section of a unit file.
    pub fn options(&self) -> String {
        let lines: Vec<_> = self.indented.iter().map(|line| line.trim()).collect();
        lines.join("\n")
    }
}

/// The file's items in order. Its expected output is dropped, since running them produces it anew.
pub fn parse(text: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for (line_number, line) in (1..).zip(text.lines()) {
        if line.starts_with(OUTPUT_PREFIX) {
            continue;
        }
        if line.trim().is_empty() || line.starts_with('#') {
            items.push(Item::Comment(line));
        } else if line.starts_with(TITLE_PREFIX) {
            items.push(Item::Title(line));
        } else if line.starts_with(' ') {
            let Some(Item::Command(command)) = items.last_mut() else {
                panic!("line {line_number} is indented, but follows no command");
            };
            command.indented.push(line);
        } else {
            items.push(Item::Command(Command { line_number, line, indented: Vec::new() }));
        }
    }
    items
}
