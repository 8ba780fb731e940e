//! Finds a Quadlet file that a unit refers to among the other files of the same command.
//!
//! Podman searches several folders, so people keep a network that many containers share in a folder
//! of its own.

use std::collections::BTreeMap;
use std::rc::Rc;

use fleet_model::named_files;

use super::argument::UnitSource;

/// Attaches to each unit those of the others that it names, and that are not beside it.
pub(crate) fn attach_shared_quadlets(sources: &mut [UnitSource]) {
    let quadlets = sources.iter().filter(|source| source.unit.name.quadlet_kind().is_some());
    let texts: BTreeMap<_, _> = quadlets
        .filter_map(|UnitSource { unit, text }| {
            let file_name = unit.name.template().unwrap_or(unit.name.clone()).to_string();
            Some((file_name, text.as_ref()?.contents.clone()))
        })
        .collect();
    if texts.len() < 2 {
        return;
    }

    for text in sources.iter_mut().filter_map(|source| source.text.as_mut()) {
        for path in named_files(&text.contents) {
            if let Some(contents) = texts.get(path.as_str())
                && !text.attachments.files.contains_key(&path)
            {
                let attachments = Rc::make_mut(&mut text.attachments);
                let file = attachments.contents.add(contents.as_bytes());
                attachments.files.insert(path, file);
            }
        }
    }
}
