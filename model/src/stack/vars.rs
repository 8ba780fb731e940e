//! A stack's variables, and `--set`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::text::suggest::closest;

/// The values that templates and expressions see, by name.
pub type Vars = BTreeMap<String, Value>;

/// How deeply arrays and tables may nest. Variables are stored as JSON, and a record that nests
/// 128 deep cannot be read back.
const MAX_DEPTH: usize = 100;

/// Why a variable cannot have a value.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidVar {
    #[error("the value is nested too deeply; the limit is {MAX_DEPTH} levels")]
    TooDeep,
    #[error("there is no variable {key}; {help}")]
    Undeclared { key: String, help: String },
    #[error(
        "{written} is the number {number}; to keep it as written, put {key} in quotes in [vars]"
    )]
    LostDigits { key: String, written: String, number: f64 },
    #[error("{key} is {expected}, and {given:?} is not")]
    WrongType { key: String, expected: &'static str, given: String },
}

/// Converts a value from the stack file. This fails if it is nested too deeply.
pub(super) fn from_toml(value: &toml::Value) -> Result<Value, InvalidVar> {
    if nests_deeper(value, MAX_DEPTH) {
        return Err(InvalidVar::TooDeep);
    }
    Ok(convert(value))
}

fn nests_deeper(value: &toml::Value, levels: usize) -> bool {
    let is_too_deep = |item| nests_deeper(item, levels - 1);
    match value {
        toml::Value::Array(items) => levels == 0 || items.iter().any(is_too_deep),
        toml::Value::Table(table) => levels == 0 || table.values().any(is_too_deep),
        _ => false,
    }
}

fn convert(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) if number.is_finite() => (*number).into(),
        toml::Value::Boolean(boolean) => (*boolean).into(),
        toml::Value::Array(items) => items.iter().map(convert).collect(),
        toml::Value::Table(table) => {
            Value::Object(table.iter().map(|(key, item)| (key.clone(), convert(item))).collect())
        }
        // JSON has no infinity, NaN or date, so these become text.
        toml::Value::Float(_) | toml::Value::Datetime(_) => value.to_string().into(),
    }
}

/// Applies one `--set`. The new value takes the type of the old, so that `version=2.10` stays text.
pub(super) fn set(vars: &mut Vars, key: &str, text: &str) -> Result<(), InvalidVar> {
    let Some(declared) = vars.get_mut(key) else {
        let help = match closest(key, vars.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "declare it in [vars]".to_owned(),
        };
        return Err(InvalidVar::Undeclared { key: key.to_owned(), help });
    };
    if declared.is_string() {
        *declared = text.into();
        return Ok(());
    }
    if declared.is_number()
        && let Some(loss) = lost_digits(key, text)
    {
        return Err(loss);
    }
    let expected = kind(declared);
    let wrong_type = || InvalidVar::WrongType { key: key.into(), expected, given: text.into() };
    let parsed: toml::Value = text.parse().map_err(|_| wrong_type())?;
    let given = from_toml(&parsed)?;
    if kind(&given) != expected {
        return Err(wrong_type());
    }
    *declared = given;
    Ok(())
}

/// The fault in a number such as 2.10, which is more likely a version. 2.0 has none.
pub(super) fn lost_digits(key: &str, written: &str) -> Option<InvalidVar> {
    let number = written.parse::<f64>().ok()?;
    let (_, decimals) = written.split_once('.')?;
    if decimals.len() < 2 || !decimals.ends_with('0') {
        return None;
    }
    Some(InvalidVar::LostDigits { key: key.to_owned(), written: written.to_owned(), number })
}

/// A value's type, as messages name it.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null | Value::String(_) => "text",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::Array(_) => "an array",
        Value::Object(_) => "a table",
    }
}
