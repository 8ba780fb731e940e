//! Listings, laid out with tabs exactly as fleet's were: scripts cut them.

use anyhow::{Result, anyhow};
use clap::builder::styling::AnsiColor;
use fleet_model::printable;

use crate::args::Listing;
use crate::output::safe_text::SafeText;
use crate::output::stream::Stream;

const TAB_WIDTH: usize = 8;

/// A field's name, and its value for a row, given whether `--full` is set.
pub(crate) type Field<T> = (&'static str, fn(&T, bool) -> String);

pub(crate) struct Table<'a, T> {
    columns: Vec<&'a Field<T>>,
    pub options: &'a Listing,
}

impl<'a, T> Table<'a, T> {
    pub fn new(fields: &'a [Field<T>], default: &str, options: &'a Listing) -> Result<Self> {
        let column = |wanted: &str| {
            fields.iter().find(|(name, _)| *name == wanted.trim()).ok_or_else(|| {
                let known: Vec<_> = fields.iter().map(|(name, _)| *name).collect();
                anyhow!("there is no field {wanted:?}; choose from {}", known.join(","))
            })
        };
        let wanted = options.fields.as_deref().unwrap_or(default).split(',');
        Ok(Self { columns: wanted.map(column).collect::<Result<_>>()?, options })
    }

    pub fn shows(&self, field: &str) -> bool {
        self.options.format.json || self.columns.iter().any(|(name, _)| *name == field)
    }

    pub fn render(&self, rows: &[T]) -> SafeText {
        let header = self.columns.iter().map(|(name, _)| name.to_uppercase()).collect();
        let cells = |row| {
            let values = self.columns.iter().map(|(_, value)| value(row, self.options.full));
            values.map(|value| if value.is_empty() { "-".into() } else { value }).collect()
        };
        let header = (!self.options.no_legend).then_some(header);
        align(&header.into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>())
    }
}

/// Every column but the last is filled to the first tab stop past its widest cell.
pub(crate) fn align(rows: &[Vec<String>]) -> SafeText {
    lay_out(rows, Stream::Stdout.has_colour())
}

fn lay_out(rows: &[Vec<String>], has_colour: bool) -> SafeText {
    // Escaping comes first, as it widens a cell. A cell's line breaks would pass for more rows.
    let escape = |row: &Vec<String>| row.iter().map(|cell| printable::line(cell)).collect();
    let rows: Vec<Vec<String>> = rows.iter().map(escape).collect();
    let stops = |cell: &String| cell.chars().count() / TAB_WIDTH;
    let columns = rows.first().map_or(0, Vec::len);
    let widest: Vec<_> = (0..columns.saturating_sub(1))
        .map(|column| rows.iter().filter_map(|row| row.get(column)).map(stops).max().unwrap_or(0))
        .collect();
    let mut text = SafeText::default();
    for row in &rows {
        for (column, cell) in row.iter().enumerate() {
            text.push_coloured(cell, colour_of(cell).filter(|_| has_colour));
            match widest.get(column) {
                Some(widest) => text.push(&"\t".repeat(widest - stops(cell) + 1)),
                None => text.push("\n"),
            }
        }
    }
    text
}

fn colour_of(cell: &str) -> Option<AnsiColor> {
    match cell {
        "active" | "ok" => Some(AnsiColor::Green),
        "failed" | "refused" | "left-out" | "problem" => Some(AnsiColor::Red),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_end_at_the_first_tab_stop_past_their_widest_cell() {
        let rows = [["UNIT", "1234567", "SUB"], ["12345678", "é", "a\nb"]];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        assert_eq!(lay_out(&rows, false).as_str(), "UNIT\t\t1234567\tSUB\n12345678\té\ta b\n");
    }
}
