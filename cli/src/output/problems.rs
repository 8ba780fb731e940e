//! A unit file's problems, each with a marked excerpt.

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use fleet_model::Problem;

use crate::output::complain;
use crate::output::terminal::has_colour;
use crate::sources::Text;

pub(crate) fn show(problem: &Problem, Text { origin, contents }: &Text) {
    let level = if problem.is_error() { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(&problem.message);
    let group = match problem.span.clone() {
        Some(span) => {
            let mark = AnnotationKind::Primary.span(span);
            title.element(Snippet::source(contents).path(origin).annotation(mark))
        }
        None => title.element(Origin::path(origin)),
    };
    let colour = has_colour(&std::io::stderr());
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    complain!("{}", renderer.render(&[group.element(Level::HELP.message(&problem.help))]));
}
