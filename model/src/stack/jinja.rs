//! Jinja as fleet uses it: strict about undefined values, with no escaping and no includes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, escape_formatter};

use super::Vars;

/// How many instructions one template may run. It ends a runaway loop early, and names its line.
const FUEL: u64 = 1_000_000;

/// Evaluates templates and expressions over one set of variables.
pub(super) struct Jinja {
    environment: Environment<'static>,
    context: Arc<Context>,
}

/// Why a template cannot be rendered.
pub(super) struct TemplateError {
    pub line: usize,
    pub message: String,
}

/// The variables, which note when a template asks for one that is not among them.
#[derive(Debug)]
struct Context {
    vars: Value,
    has_missed: AtomicBool,
}

impl Context {
    fn find(&self, name: &str) -> Option<Value> {
        self.vars.get_attr(name).ok().filter(|value| !value.is_undefined())
    }
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = self.find(key.as_str()?);
        self.has_missed.fetch_or(value.is_none(), Ordering::Relaxed);
        value
    }
}

impl Jinja {
    pub fn new(vars: &Vars) -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_syntax(
            SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
        );
        // Booleans are spelt as in the stack file, where Jinja would write True and False.
        environment.set_formatter(|output, state, value| match value.kind() {
            ValueKind::Bool => escape_formatter(output, state, &value.is_true().to_string().into()),
            _ => escape_formatter(output, state, value),
        });
        environment.set_debug(true);
        environment.set_fuel(Some(FUEL));
        let context = Context { vars: Serde(vars).into(), has_missed: AtomicBool::new(false) };
        Self { environment, context: Arc::new(context) }
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.context.find(name).is_some()
    }

    /// Whether anything has asked for a variable that does not exist, since the last call.
    pub fn take_missed_variable(&self) -> bool {
        self.context.has_missed.swap(false, Ordering::Relaxed)
    }

    /// The expression may be bare, or in double braces.
    pub fn evaluate(&self, text: &str) -> Result<Value, String> {
        let in_braces = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let value = self
            .environment
            .compile_expression_owned(in_braces.unwrap_or(text).to_owned())
            .and_then(|expression| expression.eval(self.context()))
            .map_err(|error| cause(&error))?;
        if value.is_undefined() { Err("undefined value".into()) } else { Ok(value) }
    }

    pub fn render(&self, name: &str, template: &str) -> Result<String, TemplateError> {
        self.environment.render_named_str(name, template, self.context()).map_err(|error| {
            let mut message = cause(&error);
            let culprit = error.range().and_then(|range| template.get(range));
            if let Some(culprit) = culprit.map(|text| format!("`{text}`"))
                && !culprit.contains('\n')
                && !message.contains(&culprit)
            {
                message = format!("{message} at {culprit}");
            }
            TemplateError { line: error.line().unwrap_or(1), message }
        })
    }

    fn context(&self) -> Value {
        Value::from_dyn_object(self.context.clone())
    }
}

fn cause(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (kind @ ErrorKind::OutOfFuel, _) => {
            format!("{kind} (the limit is {FUEL} instructions, and large values count as many)")
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}
