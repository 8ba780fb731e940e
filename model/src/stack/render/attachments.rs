//! Gives a stack's units the files that they name, with the templates among those rendered.

use std::collections::BTreeMap;

use super::context::Context;
use super::files::RenderedUnit;
use crate::inputs::file::{FileBudget, FileContents, StoredFile, StoredFiles};
use crate::inputs::manifest::Manifest;
use crate::stack::error::InvalidStack;
use crate::stack::source::{JINJA_SUFFIX, Source};
use crate::unit::inputs::InvalidFiles;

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
    ) -> Result<(), InvalidStack> {
        let origin = unit.origin;
        let folder = Source::folder_of(origin.path.get_ref());
        let selected = unit.spec.select_files(&attachments_in(context.source, folder));
        let selected = selected.map_err(|why| origin.error(explain(&unit.spec.name, why)))?;

        let mut files = StoredFiles::new();
        for (path, file) in selected {
            let (path, file) = match path.as_str().strip_suffix(JINJA_SUFFIX) {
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
        let full_path = context.source.path_of(path);
        let Some(template) = context.source.files.get(path) else {
            return Err(InvalidStack(format!("{full_path} was not sent")));
        };
        (context.progress)(&full_path);
        let text = context.render_template(path, template)?;
        let spent = self.budget.spend(format!("{full_path}, as rendered,"), text.len() as u64);
        spent.map_err(|why| InvalidStack(why.to_string()))?;

        let file = self.contents.add(text.into_bytes());
        self.by_path.insert(path.to_owned(), file);
        Ok(file)
    }
}

/// The source's attachments, by their paths from that folder.
fn attachments_in(source: &Source, folder: &str) -> StoredFiles {
    let all = source.attachments.iter();
    all.filter_map(|(path, file)| Some((path.strip_prefix(folder)?.parse().ok()?, *file))).collect()
}

fn explain(unit: impl std::fmt::Display, why: InvalidFiles) -> String {
    match why {
        // The files are read before any variable is known, so no name can come from one.
        InvalidFiles::Missing(path) => format!(
            "{unit} has File={path}, and there is no such file beside it. Write the name out in full, with its {JINJA_SUFFIX} if it has one"
        ),
        other => format!("{unit}: {other}"),
    }
}
