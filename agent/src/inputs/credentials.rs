//! Gives a unit its secrets, as files on a tmpfs that only systemd reads.
//!
//! systemd copies them to where the unit's own user can read them. The unit's file has only their
//! paths, so `systemctl show` and `systemctl cat` give nothing away.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fleet_model::{SecretName, SecretValue, UnitSpec};

use super::draft::Draft;
use super::error::InputError;
use super::layout::{Access, Layout, SECRETS};
use crate::storage::disk::DiskContext;

/// No secret's name begins with a dot.
const VARIABLES_FILE: &str = ".env";
/// systemd's limit on all the credentials of one unit.
const MAX_TOTAL_BYTES: usize = 1024 * 1024;

/// The lines that the agent adds to the file of a unit that has secrets.
pub(crate) fn unit_options(spec: &UnitSpec) -> String {
    let folder = format!("%t/fleet/{SECRETS}/{}", Layout::plain_name(&spec.name));
    let options = assignments(spec, &folder);
    if options.is_empty() { String::new() } else { format!("[Service]\n{}\n", options.join("\n")) }
}

/// The assignments that give a service the unit's secrets from that folder.
pub(super) fn assignments(spec: &UnitSpec, folder: &str) -> Vec<String> {
    let secrets = &spec.runtime.secrets;
    let credential = |name: &SecretName| format!("LoadCredential={name}:{folder}/{name}");
    let mut options: Vec<_> = secrets.iter().map(|secret| credential(&secret.name)).collect();
    if secrets.iter().any(|secret| !secret.variables.is_empty()) {
        options.push(format!("EnvironmentFile={folder}/{VARIABLES_FILE}"));
    }
    options
}

/// Writes the unit's secrets into a folder that is not yet the unit's.
pub(super) fn stage(
    layout: &Layout,
    spec: &UnitSpec,
    values: &BTreeMap<SecretName, SecretValue>,
) -> Result<Draft, InputError> {
    let draft = Draft::create(&layout.all_secrets(), Access::Daemon)?;
    let write = |name: &str, contents: &[u8]| {
        // The error names the folder that stays, so that it reads the same at every try.
        fs::write(draft.path().join(name), contents)
            .context("write", &layout.secrets_of(&spec.name))
    };
    let mut variables = String::new();
    let mut total_bytes = 0;
    for secret in &spec.runtime.secrets {
        let name = &secret.name;
        let value =
            values.get(name).ok_or_else(|| InputError::NotStored(format!("the secret {name}")))?;
        total_bytes += name.as_str().len() + value.expose().len();
        write(name.as_str(), value.expose())?;
        for variable in &secret.variables {
            let text = value.expose_as_text().ok_or_else(|| InputError::NotText(name.clone()))?;
            variables += &format!("{variable}=\"{}\"\n", escape(text));
        }
    }
    if total_bytes > MAX_TOTAL_BYTES {
        return Err(InputError::SecretsTooLarge(MAX_TOTAL_BYTES));
    }
    write(VARIABLES_FILE, variables.as_bytes())?;
    Ok(draft)
}

/// The values that the installed unit has, as text. One that someone has removed is left out.
pub(crate) fn installed_values(layout: &Layout, spec: &UnitSpec) -> Vec<String> {
    let folder = layout.secrets_of(&spec.name);
    let files = spec.runtime.secrets.iter().map(|secret| folder.join(secret.name.as_str()));
    let values = files.filter_map(|path| fs::read(path).ok());
    values.map(|value| String::from_utf8_lossy(&value).into_owned()).collect()
}

/// Whether the folder has all that [`stage`] has written.
pub(super) fn is_complete(spec: &UnitSpec, folder: &Path) -> bool {
    let names = spec.runtime.secrets.iter().map(|secret| secret.name.as_str());
    names.chain([VARIABLES_FILE]).all(|name| folder.join(name).is_file())
}

/// Between double quotes in an environment file, only these two characters are special.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}
