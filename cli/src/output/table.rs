//! Listings, laid out with tabs exactly as fleet's were: scripts cut them.

use anyhow::{Result, anyhow};
use clap::builder::styling::AnsiColor;

use crate::args::Listing;
use crate::output::terminal::{has_colour, painted};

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

    pub fn render(&self, rows: &[T]) -> String {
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
pub(crate) fn align(rows: &[Vec<String>]) -> String {
    lay_out(rows, has_colour(&std::io::stdout()))
}

fn lay_out(rows: &[Vec<String>], colour: bool) -> String {
    let stops = |cell: &String| cell.chars().count() / TAB_WIDTH;
    let columns = rows.first().map_or(0, Vec::len);
    let widest: Vec<_> = (0..columns.saturating_sub(1))
        .map(|column| rows.iter().filter_map(|row| row.get(column)).map(stops).max().unwrap_or(0))
        .collect();
    let mut text = String::new();
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            // A cell's own line breaks would make rows that are not there.
            let plain = cell.replace(char::is_control, " ");
            text.push_str(&match plain.as_str() {
                "active" | "ok" if colour => painted(&plain, AnsiColor::Green),
                "failed" | "refused" | "left-out" | "problem" if colour => {
                    painted(&plain, AnsiColor::Red)
                }
                _ => plain,
            });
            text.push_str(
                &widest.get(column).map_or("\n".into(), |w| "\t".repeat(w - stops(cell) + 1)),
            );
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_end_at_the_first_tab_stop_past_their_widest_cell() {
        let rows = [["UNIT", "1234567", "SUB"], ["12345678", "é", "a\nb"]];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        assert_eq!(lay_out(&rows, false), "UNIT\t\t1234567\tSUB\n12345678\té\ta b\n");
    }
}
