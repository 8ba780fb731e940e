//! A stack's variables, and `--set`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::closest;

pub type Vars = BTreeMap<String, Value>;

/// How deeply arrays and tables may nest. Variables are stored as JSON, and a record that nests
/// 128 deep cannot be read back.
const MAX_DEPTH: usize = 100;

/// Fails if the value is nested too deeply.
pub(super) fn from_toml(value: &toml::Value) -> Result<Value, String> {
    if nests_deeper(value, MAX_DEPTH) {
        return Err(format!("the value is nested too deeply; the limit is {MAX_DEPTH} levels"));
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
        toml::Value::Boolean(switch) => (*switch).into(),
        toml::Value::Array(items) => items.iter().map(convert).collect(),
        toml::Value::Table(table) => {
            Value::Object(table.iter().map(|(key, item)| (key.clone(), convert(item))).collect())
        }
        toml::Value::Float(_) | toml::Value::Datetime(_) => value.to_string().into(),
    }
}

/// The new value takes the type of the old, so that `version=2.10` stays text.
pub(super) fn set(vars: &mut Vars, key: &str, text: &str) -> Result<(), String> {
    let Some(declared) = vars.get_mut(key) else {
        return Err(match closest(key, vars.keys().map(String::as_str)) {
            Some(meant) => format!("there is no variable {key}; did you mean {meant}?"),
            None => format!("there is no variable {key}; declare it in [vars]"),
        });
    };
    if let Some(loss) = lost_digits(key, text).filter(|_| declared.is_number()) {
        return Err(loss);
    }
    let given = if declared.is_string() {
        Some(text.into())
    } else {
        text.parse().ok().map(|value| from_toml(&value)).transpose()?
    };
    match given.filter(|given| kind(given) == kind(declared)) {
        Some(given) => *declared = given,
        None => return Err(format!("{key} is {}, and {text:?} is not", kind(declared))),
    }
    Ok(())
}

/// What to say of a number such as 2.10, which is more likely a version.
pub(super) fn lost_digits(key: &str, written: &str) -> Option<String> {
    let number = written.parse::<f64>().ok()?;
    let ends_in_zero =
        written.split_once('.')?.1.strip_suffix('0').is_some_and(|digits| !digits.is_empty());
    ends_in_zero.then(|| {
        format!(
            "{written} is the number {number}; to keep it as written, put {key} in quotes in [vars]"
        )
    })
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null | Value::String(_) => "text",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::Array(_) => "an array",
        Value::Object(_) => "a table",
    }
}
