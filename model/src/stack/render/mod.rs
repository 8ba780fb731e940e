//! From a stack's source to its units, each checked as if it were submitted.
//!
//! [`groups`] reads each `[[group]]`, [`files`] renders and checks its unit files, [`colocation`]
//! ties those to each other, [`attachments`] gives them their files, and [`builder`] makes the
//! instances.
//!
//! A hostile template can abort or hang the process that runs this, so programs call it through
//! a [`Renderer`](super::Renderer).

mod attachments;
mod builder;
mod colocation;
pub(super) mod context;
mod files;
mod groups;

use self::builder::Builder;
use self::context::{Context, ParentVars, Progress};
use super::error::InvalidStack;
use super::file::StackFile;
use super::policy::PolicyValues;
use super::revision::Revision;
use super::size::Size;
use super::source::Source;
use super::vars::{self, Vars};
use crate::inputs::file::FileContents;

/// A stack's units, and what its author should know about them.
#[derive(Clone)]
pub struct Rendered {
    /// The revision says only what is to be. No change has its `before` yet.
    pub revision: Revision,
    /// These are the files that have come from templates.
    pub files: FileContents,
    pub warnings: Vec<String>,
}

/// Renders a stack with the variables that it inherits from its parent.
pub fn render(
    source: &Source,
    inherited: &Vars,
    progress: Progress,
) -> Result<Rendered, InvalidStack> {
    build(source, inherited.clone(), ParentVars::Known, progress)
}

/// Checks a child stack whose parent is not at hand. It skips what asks for a parent's variable.
pub fn check_without_parent(source: &Source, progress: Progress) -> Result<(), InvalidStack> {
    build(source, Vars::new(), ParentVars::Unknown, progress)?;
    Ok(())
}

fn build(
    source: &Source,
    inherited: Vars,
    parent_vars: ParentVars,
    progress: Progress,
) -> Result<Rendered, InvalidStack> {
    let file = StackFile::parse(source)?;
    let outline = file.outline(source)?;
    let vars = merge_vars(source, &file, &inherited, progress)?;

    let mut size = Size::default();
    size.add_source(source);
    size.add_vars(&vars);
    size.add_vars(&inherited);
    size.check(&outline.name)?;

    let context = Context::new(source, &vars, parent_vars, progress);
    let mut builder = Builder::new(&context, &outline.name, size);
    builder.warn_of_lost_digits(&file);
    // Every group is counted before any is made, so that an oversized stack costs next to nothing.
    for group in builder.count_groups(&file)? {
        builder.add_group(group)?;
    }
    progress(&source.origin);
    builder.check_waits()?;
    builder.warn_of_untied_requirements();

    let Builder { groups, warnings, rendered_files, .. } = builder;
    let revision = Revision {
        source: Some(source.clone()),
        parent: outline.parent,
        inherited,
        vars,
        groups,
        pace: PolicyValues::new(),
    };
    Ok(Rendered { revision, files: rendered_files.contents, warnings })
}

/// The stack's own variables hide its parent's, and `--set` hides both.
fn merge_vars(
    source: &Source,
    file: &StackFile,
    inherited: &Vars,
    progress: Progress,
) -> Result<Vars, InvalidStack> {
    let mut merged = inherited.clone();
    for (key, written) in &file.vars {
        let value = vars::from_toml(written.get_ref())
            .map_err(|why| source.error_at(written.span(), why))?;
        merged.insert(key.clone(), value);
    }
    for (key, text) in &source.overrides {
        let flag = format!("--set {key}");
        progress(&flag);
        vars::set(&mut merged, key, text).map_err(|why| InvalidStack(format!("{flag}: {why}")))?;
    }
    progress(&source.origin);
    Ok(merged)
}
