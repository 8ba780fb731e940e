//! Gives a stack's units the files that they name, with the templates among those rendered.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::context::Context;
use super::files::RenderedUnit;
use crate::discovery::live;
use crate::inputs::file::JINJA_SUFFIX;
use crate::inputs::file::{FileBudget, FileContents, StoredFile, StoredFiles};
use crate::inputs::manifest::Manifest;
use crate::stack::error::InvalidStack;
use crate::stack::source::Source;
use crate::unit::inputs::InvalidFiles;
use crate::unit::spec::UnitSpec;

/// The templates that have been rendered so far.
#[derive(Default)]
pub(super) struct RenderedFiles {
    /// Several units may name one template.
    by_path: BTreeMap<String, StoredFile>,
    budget: FileBudget,
    pub contents: FileContents,
}

impl RenderedFiles {
    /// Puts the unit's files in its manifest.
    pub fn attach(
        &mut self,
        context: &Context,
        unit: &mut RenderedUnit,
        warnings: &mut Vec<String>,
    ) -> Result<(), InvalidStack> {
        let origin = unit.origin;
        let folder = Source::folder_of(origin.path.get_ref());
        let offered = attachments_in(context.source, folder);
        let selected = naming_templates(&unit.spec, &offered).select_files(&offered);
        let selected = selected.map_err(|why| origin.error(explain(&unit.spec.name, why)))?;

        let mut files = StoredFiles::new();
        for (path, file) in selected {
            let (path, file) = match path.as_str().strip_suffix(JINJA_SUFFIX) {
                Some(_) if unit.spec.discovery().live_files.contains(&path) => {
                    let template = with_variables(context, &format!("{folder}{path}"), warnings)?;
                    let stored = self.store(&path, template)?;
                    (path, StoredFile { is_executable: file.is_executable, ..stored })
                }
                Some(stem) => {
                    let rendered = self.render(context, &format!("{folder}{path}"))?;
                    let path = stem.parse().map_err(|why| origin.error(why))?;
                    (path, StoredFile { is_executable: file.is_executable, ..rendered })
                }
                None => (path, file),
            };
            if files.contains_key(&path) {
                return Err(origin.error(explain(&unit.spec.name, InvalidFiles::Repeated(path))));
            }
            files.insert(path, file);
        }
        unit.spec = unit.spec.with_manifest(Manifest { files, ..Manifest::default() });
        Ok(())
    }

    fn render(&mut self, context: &Context, path: &str) -> Result<StoredFile, InvalidStack> {
        if let Some(file) = self.by_path.get(path) {
            return Ok(*file);
        }
        let text = context.render_template(path, template_at(context, path)?)?;
        let file = self.store(context.source.path_of(path), text)?;
        self.by_path.insert(path.to_owned(), file);
        Ok(file)
    }

    fn store(&mut self, path: impl Display, text: String) -> Result<StoredFile, InvalidStack> {
        let spent = self.budget.spend(format!("{path}, as rendered,"), text.len() as u64);
        spent.map_err(|why| InvalidStack(why.to_string()))?;
        Ok(self.contents.add(text.into_bytes()))
    }
}

/// A Quadlet file names `app.network` also when the stack has only `app.network.j2`.
fn naming_templates(spec: &UnitSpec, offered: &StoredFiles) -> UnitSpec {
    let mut spec = spec.clone();
    if spec.name.quadlet_kind().is_some() {
        for path in spec.runtime.files.iter_mut().filter(|path| !offered.contains_key(path)) {
            if let Some(template) = path.template().filter(|it| offered.contains_key(it)) {
                *path = template;
            }
        }
    }
    spec
}

fn template_at<'a>(context: &Context<'a>, path: &str) -> Result<&'a str, InvalidStack> {
    let full_path = context.source.path_of(path);
    (context.progress)(&full_path);
    let template = context.source.files.get(path);
    Ok(template.ok_or_else(|| InvalidStack(format!("{full_path} was not sent")))?)
}

/// A live file is rendered on its host. So the stack's variables that it reads are set at the start of
/// its first line, which makes them part of the version and shifts no line number.
fn with_variables(
    context: &Context,
    path: &str,
    warnings: &mut Vec<String>,
) -> Result<String, InvalidStack> {
    let template = template_at(context, path)?;
    let variables = context.jinja.variables_of(path, template);
    let variables = variables.map_err(|error| context.template_error(path, error))?;
    let mut text = String::new();
    for name in variables.iter().filter(|name| !live::BUILT_IN.contains(&name.as_str())) {
        match context.vars.get(name) {
            Some(value) => text += &format!("{{% set {name} = {value} %}}"),
            None if live::DEFAULTS.contains(&name.as_str()) => {}
            None => warnings
                .push(format!("{}: there is no variable {name}", context.source.path_of(path))),
        }
    }
    Ok(text + template)
}

/// The source's attachments, by their paths from that folder.
fn attachments_in(source: &Source, folder: &str) -> StoredFiles {
    let all = source.attachments.iter();
    all.filter_map(|(path, file)| Some((path.strip_prefix(folder)?.parse().ok()?, *file))).collect()
}

fn explain(unit: impl Display, why: InvalidFiles) -> String {
    match why {
        // The files are read before any variable is known, so no name can come from one.
        InvalidFiles::Missing(path) => format!(
            "{unit} names the file {path}, and there is no such file beside it. Write the name out in full, with its {JINJA_SUFFIX} if it has one"
        ),
        other => format!("{unit}: {other}"),
    }
}
