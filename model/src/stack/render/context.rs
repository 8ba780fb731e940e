//! What every step of rendering needs: the source, and a way to evaluate over the variables.

use std::ops::Range;

use minijinja::value::Serde;
use toml::Spanned;

use crate::jinja::{Jinja, TemplateError};
use crate::stack::error::InvalidStack;
use crate::stack::source::{LineIndex, Source};
use crate::stack::vars::{self, Vars};

/// A callback that is told each file, or line of the stack file, just before it is evaluated. If
/// the process then dies, the last thing told is what killed it.
pub type Progress<'a> = &'a dyn Fn(&str);

/// Whether the variables include all that the stack inherits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ParentVars {
    Known,
    /// The parent is not at hand, so a variable that is missing may be one of its.
    Unknown,
}

/// The inputs of one render.
pub(super) struct Context<'a> {
    pub source: &'a Source,
    pub vars: &'a Vars,
    pub jinja: Jinja,
    pub progress: Progress<'a>,
    lines: LineIndex,
    parent_vars: ParentVars,
}

impl<'a> Context<'a> {
    pub fn new(
        source: &'a Source,
        vars: &'a Vars,
        parent_vars: ParentVars,
        progress: Progress<'a>,
    ) -> Self {
        let lines = LineIndex::of(&source.text);
        Self { source, vars, jinja: Jinja::new(vars), progress, lines, parent_vars }
    }

    /// Does the same as [`Source::line_at`], without reading the stack file again.
    pub fn line_at(&self, span: Range<usize>) -> String {
        self.source.line(self.lines.line_number(span))
    }

    /// Renders the template that the source has under the path `file`.
    pub fn render_template(&self, file: &str, template: &str) -> Result<String, InvalidStack> {
        self.jinja.render(file, template).map_err(|error| self.template_error(file, error))
    }

    /// The error, at its line of the source's template `file`.
    pub fn template_error(&self, file: &str, error: TemplateError) -> InvalidStack {
        InvalidStack(format!("{}:{}: {}", self.source.path_of(file), error.line, error.message))
    }

    /// Evaluates a value of the stack file. Text is an expression over the variables.
    pub fn evaluate(
        &self,
        written: &Spanned<toml::Value>,
    ) -> Result<minijinja::Value, InvalidStack> {
        let span = written.span();
        match written.get_ref() {
            toml::Value::String(expression) => {
                (self.progress)(&self.line_at(span.clone()));
                let outcome = self.jinja.evaluate(expression);
                outcome
                    .map_err(|why| self.source.error_at(span, format!("in `{expression}`: {why}")))
            }
            literal => {
                let value =
                    vars::from_toml(literal).map_err(|why| self.source.error_at(span, why))?;
                Ok(Serde(value).into())
            }
        }
    }

    /// Discards the outcome of the evaluations since the last call, even an error, if the parent's
    /// unknown variables could change it.
    pub fn if_certain<T>(
        &self,
        outcome: Result<T, InvalidStack>,
    ) -> Result<Option<T>, InvalidStack> {
        let has_missed_variable = self.jinja.take_missed_variable();
        if has_missed_variable && self.parent_vars == ParentVars::Unknown {
            return Ok(None);
        }
        outcome.map(Some)
    }
}
