//! The settings as they were written, in the file and in `FLEET_*` variables.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use fleet_model::closest;

use super::syntax::{self, Entry};
use super::values;

/// fleet's keys that have no effect, each with the reason.
const RETIRED_KEYS: [(&str, &str); 5] = [
    ("engine_reconcile_interval", "the engine acts on every change, and leads for agent_ttl"),
    ("enable_grpc", "daemons never call each other, and the API always speaks gRPC"),
    ("disable_watches", "an agent watches only its own orders, which costs etcd little"),
    ("verify_units", "units are not signed"),
    ("authorized_keys_file", "units are not signed"),
];

/// The settings that have not been parsed yet. Whatever is left at the end gets a warning.
pub struct RawSettings {
    values: BTreeMap<String, RawValue>,
    /// The keys that have been asked for, from which a misspelt one is guessed.
    known_keys: Vec<&'static str>,
    warnings: Vec<String>,
    is_public_ip_recorded: bool,
}

struct RawValue {
    text: String,
    /// Where it was given: the file and the line, or the name of the variable.
    origin: String,
}

impl RawSettings {
    /// Merges the `text` of `file` with the environment. A variable overrides the file.
    pub fn gather(
        file: &str,
        text: &str,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Self> {
        let entries = syntax::parse(text)
            .map_err(|error| anyhow!(error.reason).context(format!("{file}:{}", error.line)))?;
        let mut raw = Self {
            values: BTreeMap::new(),
            known_keys: Vec::new(),
            warnings: Vec::new(),
            is_public_ip_recorded: public_ip_follows_identity(&entries),
        };
        for Entry { key, value, line } in entries {
            let value = RawValue { text: value, origin: format!("{file}:{line}") };
            if let Some(RawValue { origin, .. }) = raw.values.insert(key.clone(), value) {
                raw.warn(format!("{origin}: {key} is ignored, as line {line} sets it again"));
            }
        }
        for (name, text) in variables {
            let Some(key) = name.strip_prefix("FLEET_").map(str::to_lowercase) else { continue };
            if key == "public_ip" {
                raw.is_public_ip_recorded = false;
            }
            raw.values.insert(key, RawValue { text, origin: name });
        }
        Ok(raw)
    }

    /// Whether an earlier release of `init` or `join` wrote `public_ip`, and not the operator.
    pub fn is_public_ip_recorded(&self) -> bool {
        self.is_public_ip_recorded
    }

    /// Removes a setting and parses it. An empty value counts as none, and so means the default.
    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.known_keys.push(key);
        let Some(RawValue { text, origin }) = self.values.remove(key) else { return Ok(None) };
        if text.is_empty() {
            return Ok(None);
        }
        let value =
            parse(&text).with_context(|| format!("{origin}: {key}={text} cannot be used"))?;
        Ok(Some(value))
    }

    /// Takes a boolean setting that is off by default.
    pub fn take_switch(&mut self, key: &'static str) -> Result<bool> {
        Ok(self.take(key, values::boolean)?.unwrap_or(false))
    }

    /// Takes two settings of which neither may be given without the other.
    pub fn take_pair<T>(
        &mut self,
        first_key: &'static str,
        second_key: &'static str,
        parse: fn(&str) -> Result<T>,
    ) -> Result<Option<(T, T)>> {
        let first = self.take(first_key, parse)?;
        let second = self.take(second_key, parse)?;
        ensure!(
            first.is_some() == second.is_some(),
            "{first_key} and {second_key} go together; set both or neither"
        );
        Ok(first.zip(second))
    }

    /// Adds something that the operator should know.
    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Returns a warning for each key that has not been taken, and then those that were added.
    pub fn into_warnings(self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (key, RawValue { origin, .. }) in &self.values {
            warnings.push(format!("{origin}: {}", self.explain_unused(key)));
        }
        warnings.extend(self.warnings);
        warnings
    }

    fn explain_unused(&self, key: &str) -> String {
        if let Some((_, reason)) = RETIRED_KEYS.iter().find(|(retired, _)| *retired == key) {
            return format!("{key} no longer matters: {reason}");
        }
        match closest(key, self.known_keys.iter().copied()) {
            Some(meant) => format!("{key} is ignored; did you mean {meant}?"),
            None => format!("{key} is not a setting, and is ignored"),
        }
    }
}

/// Whether the `public_ip` that counts is on the line after `identity_directory`, which is how
/// earlier releases of `init` and `join` wrote the two.
fn public_ip_follows_identity(entries: &[Entry]) -> bool {
    let Some(public_ip) = entries.iter().rfind(|entry| entry.key == "public_ip") else {
        return false;
    };
    entries
        .iter()
        .any(|entry| entry.key == "identity_directory" && entry.line + 1 == public_ip.line)
}
