//! Choosing the text to submit for each unit: a local file, a local template, or a stored one.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use fleet_model::{Checker, Replace, UnitFile, UnitName};
use fleet_proto::decode_files;
use fleet_proto::v1::Unit;

use super::argument::{LocalTemplates, UnitArg, UnitSource};
use super::attachments::Attachments;
use super::review::{SystemdRefusals, review};
use super::shared_quadlets::attach_shared_quadlets;
use super::stored::{Store, StoredUnits, effective_text, warn_of_legacy_readings};
use super::text::SourceText;
use crate::output::{complain, problems};

/// Finds each unit's text, checks it, and shows its problems. An error in any unit fails all of
/// them, before anything is stored.
pub(crate) async fn resolve(
    store: Store<'_>,
    units: &[UnitArg],
    replace: Replace,
) -> Result<Vec<UnitSource>> {
    let mut stored = store.fetch(units.iter().map(|unit| unit.name.clone()).collect()).await?;
    warn_of_legacy_readings(stored.values());

    let mut sources = Vec::new();
    let mut templates = LocalTemplates::new();
    for unit in units {
        let text = choose_text(unit, unit.local_text_with(&mut templates)?, &stored, replace)?;
        sources.push(UnitSource { unit: unit.clone(), text });
    }

    attach_shared_quadlets(&mut sources);

    match store.fetch(referenced_units(&sources)).await {
        Ok(referenced) => stored.extend(referenced),
        // These only serve for warnings, and a deployer may not read other teams' units.
        Err(error) if error.downcast_ref().is_some_and(fleet_client::Error::is_denial) => {}
        Err(error) => return Err(error),
    }
    let mut refused = BTreeSet::new();
    for found in review(&sources, &stored, SystemdRefusals::Warn) {
        problems::show(&found.problem, found.text);
        if found.problem.is_error() {
            refused.insert(found.text.origin.as_str());
        }
    }
    if !refused.is_empty() {
        bail!("{} cannot be used; nothing was changed", Vec::from_iter(refused).join(", "));
    }
    Ok(sources)
}

/// The text to submit, or `None` if the stored unit is to stay as it is.
fn choose_text(
    unit: &UnitArg,
    local: Option<SourceText>,
    stored: &StoredUnits,
    replace: Replace,
) -> Result<Option<SourceText>> {
    let name = &unit.name;
    let replaces = !matches!(replace, Replace::Never);
    let is_stored = stored.contains_key(name.as_str());
    let stored_template = name.template().and_then(|template| stored.get(template.as_str()));
    match (local, stored_template) {
        // The local text is a template's. A new instance is to be like those that exist already.
        (Some(local), Some(template)) if !is_stored && !replaces && !unit.path.exists() => {
            let stored = text_of(template)?;
            if !means_the_same(&local, &stored) {
                warn_differs(&template.name, &local.origin);
            }
            Ok(Some(stored))
        }
        (Some(local), _) => Ok(Some(local)),
        (None, Some(template)) if !is_stored || replaces => Ok(Some(text_of(template)?)),
        (None, _) if is_stored => Ok(None),
        (None, _) => {
            let nor_template = match name.template() {
                Some(template) => format!(", nor is its template {template}"),
                None => String::new(),
            };
            bail!(
                "unit {name} is neither stored nor a file at {}{nor_template}; check the name and the path",
                unit.path.display(),
            );
        }
    }
}

/// The text and the files of a stored unit.
pub(crate) fn text_of(stored: &Unit) -> Result<SourceText> {
    let attachments = Attachments { files: decode_files(&stored.files)?, ..Attachments::default() };
    Ok(SourceText {
        origin: format!("the stored {}", stored.name),
        contents: effective_text(stored).to_owned(),
        attachments: attachments.into(),
    })
}

/// Comments and layout do not count.
pub(crate) fn means_the_same(one: &SourceText, other: &SourceText) -> bool {
    let hash = |text: &SourceText| UnitFile::parse(&text.contents).ok().map(|file| file.hash());
    hash(one) == hash(other) && one.attachments.files == other.attachments.files
}

/// The units that the texts require, or must share a machine with. The review needs those too.
fn referenced_units(sources: &[UnitSource]) -> BTreeSet<UnitName> {
    let mut checker = Checker::default();
    let mut names = BTreeSet::new();
    for source in sources {
        if let Some(text) = &source.text
            && let Some(spec) = checker.check(&source.unit.name, &text.contents).spec
        {
            names.extend(spec.requires());
            names.extend(spec.placement.machine_of.clone());
        }
    }
    names
}

/// Warns that a local file was not used, as the stored text stays.
pub(crate) fn warn_differs(name: &str, origin: &str) {
    complain!(
        "WARNING: Unit {name} in registry differs from local unit file {origin}. Add --replace to override."
    );
}
