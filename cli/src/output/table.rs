//! Tables and listings, laid out with tabs exactly as fleet's were, because scripts cut them.

use anstyle::AnsiColor;
use anyhow::{Result, bail};
use fleet_model::printable;
use serde_json::Value;

use super::format::Length;
use super::json;
use super::safe_text::SafeText;
use super::write::{complain, print};
use crate::args::Listing;
use crate::exit::Exit;

const TAB_WIDTH: usize = 8;

/// A column that `--fields` can choose.
pub(crate) struct Field<T> {
    name: &'static str,
    value: fn(&T, Length) -> String,
}

/// The column `name`, whose cell for each item is given by `value`.
pub(crate) const fn field<T>(name: &'static str, value: fn(&T, Length) -> String) -> Field<T> {
    Field { name, value }
}

/// A listing of items of one kind, in the columns that the user has chosen.
pub(crate) struct Table<'a, T> {
    columns: Vec<&'a Field<T>>,
    options: &'a Listing,
}

impl<'a, T> Table<'a, T> {
    /// Chooses the columns that `--fields` names, or else those that `default` does.
    pub fn new(fields: &'a [Field<T>], default: &str, options: &'a Listing) -> Result<Self> {
        let mut columns = Vec::new();
        for wanted in options.fields.as_deref().unwrap_or(default).split(',') {
            let Some(field) = fields.iter().find(|field| field.name == wanted.trim()) else {
                let known: Vec<_> = fields.iter().map(|field| field.name).collect();
                bail!("there is no field {wanted:?}; choose from {}", known.join(","));
            };
            columns.push(field);
        }
        Ok(Self { columns, options })
    }

    /// Whether the output will have that field. JSON has them all.
    pub fn shows(&self, name: &str) -> bool {
        self.options.format.json || self.columns.iter().any(|field| field.name == name)
    }

    /// Prints the items, and an error for each record that fleetd could not read. A listing that
    /// lacks any is a failure.
    pub fn print(&self, items: &[T], to_json: fn(&T) -> Value, unreadable: &[String]) -> Exit {
        if self.options.format.json {
            json::print_list(items, to_json);
        } else {
            print(self.render(items));
        }
        for line in unreadable {
            complain!("Error: {line}");
        }
        Exit::success_if(unreadable.is_empty())
    }

    fn render(&self, items: &[T]) -> SafeText {
        let length = if self.options.full { Length::Full } else { Length::Short };
        let cell = |field: &Field<T>, item| {
            let value = (field.value)(item, length);
            if value.is_empty() { "-".to_owned() } else { value }
        };
        let mut rows = Vec::new();
        if !self.options.no_legend {
            rows.push(self.columns.iter().map(|field| field.name.to_uppercase()).collect());
        }
        for item in items {
            rows.push(self.columns.iter().map(|field| cell(field, item)).collect());
        }
        align(rows)
    }
}

/// A table whose columns are fixed.
pub(crate) fn with_header(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> SafeText {
    let header = header.iter().map(|&name| name.to_owned()).collect();
    align(std::iter::once(header).chain(rows))
}

/// Fills every column but the last to the first tab stop past its widest cell.
pub(crate) fn align(rows: impl IntoIterator<Item = Vec<String>>) -> SafeText {
    // Escaping comes first, as it widens a cell. A cell's line breaks would pass for more rows.
    let escape = |row: Vec<String>| row.iter().map(|cell| printable::line(cell)).collect();
    let rows: Vec<Vec<String>> = rows.into_iter().map(escape).collect();

    let padded_columns = rows.first().map_or(0, Vec::len).saturating_sub(1);
    let mut widest = vec![0; padded_columns];
    for row in &rows {
        for (widest, cell) in widest.iter_mut().zip(row) {
            *widest = tab_stops(cell).max(*widest);
        }
    }

    let mut text = SafeText::default();
    for row in &rows {
        for (column, cell) in row.iter().enumerate() {
            match colour_of(cell) {
                Some(colour) => text.push_coloured(cell, colour),
                None => text.push(cell),
            }
            match widest.get(column) {
                Some(widest) => text.push(&"\t".repeat(widest - tab_stops(cell) + 1)),
                None => text.push("\n"),
            }
        }
    }
    text
}

/// How many tab stops the cell passes.
fn tab_stops(cell: &str) -> usize {
    cell.chars().count() / TAB_WIDTH
}

fn colour_of(cell: &str) -> Option<AnsiColor> {
    match cell {
        "active" | "ok" | "succeeded" => Some(AnsiColor::Green),
        "failed" | "refused" | "left-out" | "problem" | "lost" | "overdue" => Some(AnsiColor::Red),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;

    use super::*;
    use crate::args::Format;
    use crate::output::format;

    const FIELDS: &[Field<&str>] = &[
        field("hash", |hash, length| format::hash(hash, length)),
        field("empty", |_, _| String::new()),
    ];

    /// Tabs and escape codes are made visible, as they are what is being tested.
    fn visible(text: &SafeText) -> String {
        text.with_colours().replace('\t', "<TAB>").replace('\x1b', "<ESC>")
    }

    fn listing(fields: &str) -> Listing {
        Listing { fields: Some(fields.into()), no_legend: false, full: false, format: Format::TEXT }
    }

    #[test]
    fn columns_end_at_the_first_tab_stop_past_their_widest_cell() {
        let row = ["12345678", "é", "a\nb"].map(String::from).to_vec();
        assert_snapshot!(visible(&with_header(&["UNIT", "1234567", "SUB"], [row])), @r"
        UNIT<TAB><TAB>1234567<TAB>SUB
        12345678<TAB>é<TAB>a b
        ");
    }

    #[test]
    fn colours_take_no_room() {
        let rows = [["active", "a"], ["failed", "b"], ["other", "c"]];
        assert_snapshot!(visible(&align(rows.map(|row| row.map(String::from).to_vec()))), @r"
        <ESC>[32mactive<ESC>[0m<TAB>a
        <ESC>[31mfailed<ESC>[0m<TAB>b
        other<TAB>c
        ");
    }

    #[test]
    fn flags_choose_the_columns_the_header_and_the_length() {
        let render = |options: &Listing| {
            visible(&Table::new(FIELDS, "hash", options).unwrap().render(&["0123456789"]))
        };
        assert_snapshot!(render(&listing("empty, hash")), @r"
        EMPTY<TAB>HASH
        -<TAB>0123456
        ");
        let bare = Listing { no_legend: true, full: true, ..listing("hash") };
        assert_snapshot!(render(&bare), @"0123456789");

        let error = Table::new(FIELDS, "hash", &listing("colour")).err().unwrap();
        assert_snapshot!(error, @r#"there is no field "colour"; choose from hash,empty"#);
    }
}
