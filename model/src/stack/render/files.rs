//! Renders one of a stack's unit files, and checks it as if it were submitted.

use toml::Spanned;

use super::context::Context;

use crate::inputs::file::JINJA_SUFFIX;
use crate::lint::checker::check;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::stack::error::InvalidStack;
use crate::stack::source::Source;
use crate::systemd::review::review;
use crate::unit::spec::UnitSpec;

/// Where a unit's text has come from, for messages about it.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    source: &'a Source,
    /// This is the file's path, at its place in the stack file.
    pub path: &'a Spanned<String>,
    /// Rendering has changed the number of lines, so they are no longer those of the file.
    has_shifted_lines: bool,
}

impl Origin<'_> {
    /// A problem in the rendered `text`, after its file and line.
    pub fn describe(&self, problem: &Problem, text: &str) -> String {
        let path = self.source.path_of(self.path.get_ref());
        match problem.line(text) {
            Some(line) if self.has_shifted_lines => {
                format!("{path}:{line} (as rendered): {problem}")
            }
            Some(line) => format!("{path}:{line}: {problem}"),
            None => format!("{path}: {problem}"),
        }
    }

    /// An error at the line of the stack file that names the file.
    pub fn error(&self, message: impl std::fmt::Display) -> InvalidStack {
        self.source.error_at(self.path.span(), message)
    }

    /// The spec for a text, whose warnings are added to `warnings`, or else all of its errors.
    fn check(
        &self,
        name: &UnitName,
        text: &str,
        warnings: &mut Vec<String>,
    ) -> Result<UnitSpec, InvalidStack> {
        let checked = check(name, text);
        let Some(spec) = checked.spec else {
            let errors = checked.problems.iter().filter(|problem| problem.is_error());
            let lines: Vec<_> = errors.map(|error| self.describe(error, text)).collect();
            return Err(InvalidStack(lines.join("\n")));
        };
        warnings.extend(checked.problems.iter().map(|warning| self.describe(warning, text)));
        Ok(spec)
    }
}

/// One of a group's files, rendered.
pub(super) struct RenderedUnit<'a> {
    pub origin: Origin<'a>,
    pub spec: UnitSpec,
}

impl<'a> RenderedUnit<'a> {
    /// Renders the file at `path`, and adds what its author should know to `warnings`.
    pub fn render(
        context: &Context<'a>,
        path: &'a Spanned<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, InvalidStack> {
        let source = context.source;
        let file = path.get_ref();
        let Some(written) = source.files.get(file) else {
            return Err(source.error_at(path.span(), format!("{file} was not sent")));
        };
        let name = unit_name(source, path)?;
        let full_path = source.path_of(file);
        (context.progress)(&full_path);
        let text = if file.ends_with(JINJA_SUFFIX) {
            context.render_template(file, written)?
        } else {
            if names_a_variable(context, written) {
                warnings.push(format!(
                    "{}: {file} names a variable, but is not rendered; end its name in {JINJA_SUFFIX}",
                    context.line_at(path.span())
                ));
            }
            written.clone()
        };

        let has_shifted_lines = text.lines().count() != written.lines().count();
        let origin = Origin { source, path, has_shifted_lines };
        let spec = origin.check(&name, &text, warnings)?;
        for problem in review(&spec.name, &spec.file) {
            warnings.push(origin.describe(&problem, &text));
        }
        Ok(Self { origin, spec })
    }

    /// Adds an option at the end of the text, and checks the whole again.
    pub fn append(&mut self, section: &str, option: &str) -> Result<(), InvalidStack> {
        let text = format!("{}\n\n[{section}]\n{option}\n", self.spec.file.text().trim_end());
        // The author has been warned already of what is theirs in the text.
        let mut repeated_warnings = Vec::new();
        self.spec = self.origin.check(&self.spec.name, &text, &mut repeated_warnings)?;
        Ok(())
    }
}

/// The name of the unit in a file: the last part of its path, less `.j2`.
pub(super) fn unit_name(source: &Source, path: &Spanned<String>) -> Result<UnitName, InvalidStack> {
    let file = path.get_ref();
    let without_suffix = file.strip_suffix(JINJA_SUFFIX).unwrap_or(file);
    let name = without_suffix.rsplit('/').next().unwrap_or_default();
    name.parse().map_err(|error| source.error_at(path.span(), error))
}

/// Whether a text has a variable's name in double braces, and so was probably meant to be rendered.
fn names_a_variable(context: &Context, text: &str) -> bool {
    let after_braces = text.split("{{").skip(1);
    let mut expressions = after_braces.filter_map(|rest| rest.split_once("}}"));
    expressions.any(|(expression, _)| context.jinja.has_variable(expression.trim()))
}
