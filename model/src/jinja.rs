//! Jinja as fleet uses it: strict about undefined values, with no escaping and no includes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, escape_formatter};

use crate::stack::vars::Vars;

/// How many instructions one template may run. It ends a runaway loop early, and names its line.
const FUEL: u64 = 1_000_000;

/// Evaluates templates and expressions over one set of variables.
pub(crate) struct Jinja {
    environment: Environment<'static>,
    vars: Arc<TrackedVars>,
}

/// Why a template cannot be rendered.
pub(crate) struct TemplateError {
    pub line: usize,
    pub message: String,
    /// The message, with no quotation from the template.
    pub cause: String,
}

impl TemplateError {
    /// The message quotes the text at fault, if that is on one line and is not quoted already.
    fn new(error: &minijinja::Error, template: &str) -> Self {
        let mut message = cause(error);
        if let Some(at_fault) = error.range().and_then(|range| template.get(range)) {
            let quoted = format!("`{at_fault}`");
            if !quoted.contains('\n') && !message.contains(&quoted) {
                message = format!("{message} at {quoted}");
            }
        }
        Self { line: error.line().unwrap_or(1), message, cause: cause(error) }
    }
}

/// The variables, which note when a template asks for one that is not among them.
#[derive(Debug)]
struct TrackedVars {
    values: Value,
    has_missed: AtomicBool,
}

impl TrackedVars {
    fn find(&self, name: &str) -> Option<Value> {
        self.values.get_attr(name).ok().filter(|value| !value.is_undefined())
    }
}

impl Object for TrackedVars {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = self.find(key.as_str()?);
        if value.is_none() {
            self.has_missed.store(true, Ordering::Relaxed);
        }
        value
    }
}

impl Jinja {
    pub fn new(vars: &Vars) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
        environment.set_syntax(syntax.unwrap_or_default());
        // Booleans are spelt as in the stack file, where Jinja would write True and False.
        environment.set_formatter(|output, state, value| match value.kind() {
            ValueKind::Bool => escape_formatter(output, state, &value.is_true().to_string().into()),
            _ => escape_formatter(output, state, value),
        });
        environment.set_debug(true);
        environment.set_fuel(Some(FUEL));
        let vars = TrackedVars { values: Serde(vars).into(), has_missed: AtomicBool::new(false) };
        Self { environment, vars: Arc::new(vars) }
    }

    /// Lets templates call the function, by this name.
    pub fn define(&mut self, name: &'static str, function: Value) {
        self.environment.add_global(name, function);
    }

    /// The variables that a template reads and does not set. This also checks its syntax.
    pub fn variables_of(
        &self,
        name: &str,
        template: &str,
    ) -> Result<BTreeSet<String>, TemplateError> {
        let compiled = self.environment.template_from_named_str(name, template);
        let compiled = compiled.map_err(|error| TemplateError::new(&error, template))?;
        let is_built_in = |variable: &str| self.environment.globals().any(|(it, _)| it == variable);
        Ok(compiled.undeclared_variables(false).into_iter().filter(|it| !is_built_in(it)).collect())
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.vars.find(name).is_some()
    }

    /// Whether anything has asked for a variable that does not exist, since the last call.
    pub fn take_missed_variable(&self) -> bool {
        self.vars.has_missed.swap(false, Ordering::Relaxed)
    }

    /// Evaluates an expression, which may be bare or in double braces. The error is its cause.
    pub fn evaluate(&self, text: &str) -> Result<Value, String> {
        let in_braces = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let source = in_braces.unwrap_or(text).to_owned();
        let expression =
            self.environment.compile_expression_owned(source).map_err(|error| cause(&error))?;
        let value = expression.eval(self.context()).map_err(|error| cause(&error))?;
        if value.is_undefined() {
            return Err("undefined value".into());
        }
        Ok(value)
    }

    /// Renders the template of the file `name`.
    pub fn render(&self, name: &str, template: &str) -> Result<String, TemplateError> {
        let outcome = self.environment.render_named_str(name, template, self.context());
        outcome.map_err(|error| TemplateError::new(&error, template))
    }

    fn context(&self) -> Value {
        Value::from_dyn_object(self.vars.clone())
    }
}

/// What has gone wrong, without the place, which minijinja's own message would add.
fn cause(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (kind @ ErrorKind::OutOfFuel, _) => {
            format!("{kind} (the limit is {FUEL} instructions, and large values count as many)")
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}
