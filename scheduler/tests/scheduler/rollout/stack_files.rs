//! The files that the tests apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::stack::{Outline, Rendered, Renderer, Source, StackError, Vars, render};
use fleet_model::{UnitFile, UnitSpec};

use crate::world::name;

/// The text of every unit's template. `UNIT` stands for the unit's name up to its `@` or suffix.
const TEMPLATE: &str = "\
[Unit]
Description={{ UNIT_version | default(version) }}
[X-Fleet]
{{ options | default('') }}
";

/// A stack file, with a made-up template for each unit that it names.
pub fn stack_source(path: &str, toml: &str, overrides: BTreeMap<String, String>) -> Source {
    let mut source = Source {
        machines: None,
        origin: path.into(),
        text: toml.into(),
        files: BTreeMap::new(),
        attachments: BTreeMap::new(),
        overrides,
    };
    for file in source.outline().unwrap().files.into_keys() {
        let unit = file.split(['@', '.']).next().unwrap();
        let template = TEMPLATE.replace("UNIT", unit);
        source.files.insert(file, template);
    }
    source
}

/// A unit file that is in no stack.
pub fn unit_file(unit: &str, version: &str, options: &str) -> Arc<UnitSpec> {
    let text = format!("[Unit]\nDescription={version}\n[X-Fleet]\n{options}\n");
    let file = UnitFile::parse(text).unwrap();
    Arc::new(UnitSpec::new(name(unit), Arc::new(file)).unwrap())
}

/// The templates of these tests are harmless, so they need no child process.
pub struct InProcessRenderer;

impl Renderer for InProcessRenderer {
    fn outline(&self, source: &Source) -> Result<Outline, StackError> {
        Ok(source.outline()?)
    }

    fn render(&self, source: &Source, inherited: &Vars) -> Result<Rendered, StackError> {
        Ok(render(source, inherited, &|_| {})?)
    }
}
