//! A stack's variables, and `--set`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::closest;

pub type Vars = BTreeMap<String, Value>;

pub(super) fn from_toml(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) if number.is_finite() => (*number).into(),
        toml::Value::Boolean(switch) => (*switch).into(),
        toml::Value::Array(items) => items.iter().map(from_toml).collect(),
        toml::Value::Table(table) => {
            Value::Object(table.iter().map(|(key, item)| (key.clone(), from_toml(item))).collect())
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
    let given = if declared.is_string() {
        Some(text.into())
    } else {
        text.parse().ok().map(|value| from_toml(&value))
    };
    match given.filter(|given| kind(given) == kind(declared)) {
        Some(given) => *declared = given,
        None => return Err(format!("{key} is {}, and {text:?} is not", kind(declared))),
    }
    Ok(())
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
