//! A unit file's problems, each with a marked excerpt as a compiler would show it.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use fleet_model::{Problem, printable};

use super::safe_text::SafeText;
use super::stream::Stream;
use crate::input::SourceText;

/// Prints the problem to standard error.
pub(crate) fn show(problem: &Problem, text: &SourceText) {
    Stream::Stderr.write(&render(problem, text));
}

fn render(problem: &Problem, text: &SourceText) -> SafeText {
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
    let excerpt = Renderer::styled().render(&[group.element(Level::HELP.message(help))]);
    SafeText::from_escaped_input(excerpt + "\n")
}

/// Where a byte of the text is once the text has been escaped, which lengthens it.
fn offset_once_escaped(text: &str, offset: usize) -> usize {
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    match before.strip_suffix('\r') {
        // A CR that is cut off from its LF would be escaped here, and is not in the whole text.
        Some(line) if after.starts_with('\n') => printable::text(line).len() + 1,
        _ => printable::text(before).len(),
    }
}

#[cfg(test)]
mod tests {
    use fleet_model::Severity;

    use super::*;

    #[test]
    fn the_mark_stays_under_its_word_when_text_before_it_is_escaped() {
        let text = SourceText {
            origin: "a.service".into(),
            contents: "[A]\nB=\x1b word\n".into(),
            attachments: Default::default(),
        };
        let problem = Problem {
            severity: Severity::Error,
            message: "this is wrong".into(),
            help: "mend it".into(),
            span: Some(8..12),
        };
        insta::assert_snapshot!(render(&problem, &text).without_colours(), @r"
        error: this is wrong
         --> a.service:2:10
          |
        2 | B=\u001b word
          |          ^^^^
          |
          = help: mend it
        ");
    }
}
