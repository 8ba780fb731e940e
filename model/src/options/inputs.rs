//! Reads the options that give a unit files, artifacts and secrets.

use super::runtime::{OnFileChange, RuntimeOptions};
use crate::inputs::artifact::Artifact;
use crate::inputs::file::FilePath;
use crate::inputs::secret::{SecretName, SecretUse};
use crate::name::UnitName;
use crate::problem::Problem;
use crate::quadlet::kind::QuadletKind;
use crate::text::words::words;
use crate::unit_file::file::UnitFile;

const MAX_SECRETS: usize = 100;

pub(super) fn file(term: &str) -> Result<FilePath, Problem> {
    let help = "name files or folders beside the unit file, as in File=nginx.conf static/";
    if let Some(character) = term.chars().find(|c| "%*".contains(*c)) {
        let help =
            "all instances get the same files, so name their folder, and use %i in ExecStart=";
        return Err(Problem::error(
            format!("File= does not expand the `{character}` in `{term}`"),
            help,
        ));
    }
    term.parse::<FilePath>().map_err(|error| Problem::error(error.to_string(), help))
}

pub(super) fn artifact(value: &str) -> Result<Artifact, Problem> {
    let help = "`fleetctl artifact pin URL` prints the whole option";
    Artifact::from_words(&words(value).unwrap_or_default())
        .map_err(|why| Problem::error(format!("this Artifact= cannot be used: {why}"), help))
}

/// Adds the secrets of one assignment. Each `env=` belongs to the name before it.
pub(super) fn add_secrets(secrets: &mut Vec<SecretUse>, value: &str) -> Result<(), Problem> {
    let help = "write Secret=db-password, or Secret=db-password env=PGPASSWORD";
    let mut latest = None;
    for word in words(value).unwrap_or_default() {
        if let Some(variable) = word.strip_prefix("env=") {
            let index =
                latest.ok_or_else(|| Problem::error("env= comes before any secret", help))?;
            check_variable(secrets, variable).map_err(|why| Problem::error(why, help))?;
            let secret: &mut SecretUse = &mut secrets[index];
            secret.variables.push(variable.into());
            continue;
        }
        let name = word.parse::<SecretName>().map_err(|it| Problem::error(it.to_string(), help))?;
        latest = secrets.iter().position(|secret| secret.name == name).or_else(|| {
            secrets.push(SecretUse { name, variables: Vec::new() });
            Some(secrets.len() - 1)
        });
    }
    if secrets.len() > MAX_SECRETS {
        let message = format!("a unit can have {MAX_SECRETS} secrets at most");
        return Err(Problem::error(message, "keep several values in one secret, as a file"));
    }
    Ok(())
}

pub(super) fn pull_secret(unit: &UnitName, term: &str) -> Result<SecretName, Problem> {
    if !matches!(unit.quadlet_kind(), Some(QuadletKind::Container | QuadletKind::Image)) {
        let help = "move it to the .container file that names the image";
        return Err(Problem::error(format!("{unit} pulls no image"), help));
    }
    let help = "name a secret that holds USER:PASSWORD, as in PullSecret=registry-login";
    term.parse::<SecretName>().map_err(|error| Problem::error(error.to_string(), help))
}

fn check_variable(secrets: &[SecretUse], name: &str) -> Result<(), String> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("env= must be followed by the name of a variable, and nothing else".into());
    }
    if secrets.iter().flat_map(|secret| &secret.variables).any(|taken| taken == name) {
        return Err(format!("the variable {name} is given twice"));
    }
    Ok(())
}

pub(super) fn on_file_change(term: &str) -> Result<OnFileChange, Problem> {
    match term.to_ascii_lowercase().as_str() {
        "restart" => Ok(OnFileChange::Restart),
        "reload" => Ok(OnFileChange::Reload),
        _ => Err(Problem::error(format!("`{term}` is not an action"), "write restart or reload")),
    }
}

/// Why the unit cannot have secrets, if it cannot.
pub(super) fn refusal_of_secrets(unit: &UnitName) -> Option<Problem> {
    let help = "move it to the service that needs the secret";
    (!unit.runs_program())
        .then(|| Problem::error("only a service or a container can have Secret=", help))
}

/// What would keep a running process from seeing the new files after a reload.
pub(super) fn doubt_about_reload(file: &UnitFile, options: &RuntimeOptions) -> Option<Problem> {
    if options.on_file_change != OnFileChange::Reload {
        return None;
    }
    let folder = file.values("Service", "WorkingDirectory").last().unwrap_or_default();
    if folder.contains("/fleet/files/") {
        return Some(Problem::warning(
            "a process stays in the WorkingDirectory= that it started in, with the old files",
            "have it open its files by their full paths",
        ));
    }
    (!file.is_reloadable()).then(|| {
        Problem::warning(
            "there is no ExecReload=, so the files are switched and the process is not told",
            "add one, unless the program reads its files anew by itself",
        )
    })
}
