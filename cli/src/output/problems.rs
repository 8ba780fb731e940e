//! A unit file's problems, each with a marked excerpt.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use fleet_model::{Problem, printable};

use super::safe_text::SafeText;
use super::stream::Stream;
use crate::sources::Text;

pub(crate) fn show(problem: &Problem, text: &Text) {
    // The library adds colours, so its input is escaped, and not its output.
    let message = printable::text(&problem.message);
    let help = printable::text(&problem.help);
    let origin = printable::line(&text.origin);
    let contents = printable::text(&text.contents);

    let level = if problem.is_error() { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(message);
    let group = match &problem.span {
        Some(span) => {
            let start = offset_once_escaped(&text.contents, span.start);
            let end = offset_once_escaped(&text.contents, span.end);
            let mark = AnnotationKind::Primary.span(start..end);
            title.element(Snippet::source(contents).path(origin).annotation(mark))
        }
        None => title.element(Origin::path(origin)),
    };
    let renderer = if Stream::Stderr.has_colour() { Renderer::styled() } else { Renderer::plain() };
    let excerpt = renderer.render(&[group.element(Level::HELP.message(help))]);
    Stream::Stderr.write(&SafeText::from_escaped_input(excerpt + "\n"));
}

fn offset_once_escaped(text: &str, offset: usize) -> usize {
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    // A CR that is cut off from its LF would be escaped here, and is not in the whole text.
    match before.strip_suffix('\r').filter(|_| after.starts_with('\n')) {
        Some(line) => printable::text(line).len() + 1,
        None => printable::text(before).len(),
    }
}
