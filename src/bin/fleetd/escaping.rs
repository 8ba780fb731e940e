//! Keeps the escape codes in users' text out of all that fleetd writes.
//!
//! The journal needs this too, since `journalctl --output cat` prints messages as they are.

use std::fmt::Debug;
use std::io::{self, Write};

use fleet_model::printable;
use tracing::field::{Field, Value, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// Prints a line on standard output.
pub fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable::text(text))
}

/// Prints a line on standard error.
pub fn print_error_line(text: &str) {
    // There is nowhere left to report a failure of this.
    _ = writeln!(io::stderr(), "{}", printable::text(text));
}

/// Hands each event to the inner layer with every field escaped. Spans are not passed on, as
/// fleetd logs none.
pub struct Escaping<L>(pub L);

impl<S: Subscriber, L: Layer<S>> Layer<S> for Escaping<L> {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let metadata = event.metadata();
        let mut escaped = EscapedFields(vec![None; metadata.fields().len()]);
        event.record(&mut escaped);

        // A plain string would be quoted and escaped once more by the inner layer.
        let displayed: Vec<_> =
            escaped.0.iter().map(|text| text.as_ref().map(tracing::field::display)).collect();
        let values: Vec<_> =
            displayed.iter().map(|text| text.as_ref().map(|text| text as &dyn Value)).collect();
        let value_set = metadata.fields().value_set_all(&values);
        self.0.on_event(&Event::new(metadata, &value_set), context);
    }
}

/// Collects an event's values, escaped, in the order of its fields.
struct EscapedFields(Vec<Option<String>>);

impl Visit for EscapedFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if let Some(slot) = self.0.get_mut(field.index()) {
            *slot = Some(printable::text(value).into_owned());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, pipe};
    use std::sync::Mutex;

    use tracing_subscriber::prelude::*;

    use super::*;

    #[test]
    fn a_message_and_its_fields_are_escaped() {
        let (mut reader, writer) = pipe().unwrap();
        let lines = tracing_subscriber::fmt::layer().with_writer(Mutex::new(writer));
        let layer = Escaping(lines.without_time().with_target(false));
        let subscriber = tracing_subscriber::registry().with(layer);
        tracing::subscriber::with_default(subscriber, || {
            tracing::warn!(unit = %"a\x1b[2J", host = "b\u{202e}", "said {}", "c\r\u{9b}");
        });
        let mut log = String::new();
        reader.read_to_string(&mut log).unwrap();
        assert_eq!(log, " WARN said c\\u000d\\u009b unit=a\\u001b[2J host=b\\u202e\n");
    }
}
