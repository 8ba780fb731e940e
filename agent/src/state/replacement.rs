//! Which updates can be made with less work for systemd while the unit is down.

use std::sync::Arc;

use fleet_model::{UnitFile, UnitOption, UnitSpec, Version};

use crate::manager::ObservedState;
use crate::names;
use crate::storage::unit_text::file_text;

/// A unit that has been removed, and whose file and links are left for its next version to take over.
///
/// When a link comes or goes, systemd reads all of its folders again, which takes longer than a restart.
#[derive(Debug)]
pub(crate) struct Predecessor {
    pub spec: Arc<UnitSpec>,
    /// What systemd said of it when it was removed.
    pub observed: ObservedState,
    /// The version that systemd has been given in advance, if any.
    pub preloaded: Option<Version>,
}

/// Whether the two versions have the same links, and nothing else in systemd's folders.
pub(crate) fn can_take_over_links(old: &UnitSpec, new: &UnitSpec) -> bool {
    let is_plain = |spec: &UnitSpec| !spec.is_fenced() && !spec.file.is_blank();
    names::is_service(&old.name)
        && old.name.quadlet_kind().is_none()
        && is_plain(old)
        && is_plain(new)
        && old.install == new.install
}

/// Whether systemd may be given the new version while the old one runs. It then stops the old process
/// by the new definition, so the two may differ only in what a start uses.
pub(crate) fn can_preload(old: &UnitSpec, new: &UnitSpec) -> bool {
    let for_systemd = |spec| UnitFile::parse_installed(&file_text(spec)).ok();
    let Some((old_file, new_file)) = for_systemd(old).zip(for_systemd(new)) else { return false };
    can_take_over_links(old, new) && lasting_options(&old_file).eq(lasting_options(&new_file))
}

/// The options that have a say while the unit runs or stops, each as its section, name and value.
fn lasting_options(file: &UnitFile) -> impl Iterator<Item = [&str; 3]> {
    let is_later_command = |name: &str| name.starts_with("Exec") && !name.starts_with("ExecStart");
    let has_later_commands = file.options().iter().any(|option| is_later_command(&option.name));
    let is_lasting = move |option: &&UnitOption| match (&*option.section, &*option.name) {
        ("X-Fleet", _) | ("Unit", "Description" | "Documentation") => false,
        ("Service", "ExecStart" | "ExecStartPre" | "ExecStartPost") => false,
        ("Service", "Environment") => has_later_commands,
        _ => true,
    };
    file.options().iter().filter(is_lasting).map(|it| [&*it.section, &*it.name, &*it.value])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_start_uses_may_change_under_a_running_process() {
        let spec = |options: &str| {
            let text = format!("[Service]\n{}\n", options.replace(';', "\n"));
            UnitSpec::best_effort("a.service".parse().unwrap(), &text)
        };
        for (old, new, expected) in [
            ("ExecStart=/a", "ExecStart=/b;[Unit];Description=b", true),
            ("ExecStart=/a;Environment=V=1", "ExecStart=/a;Environment=V=2", true),
            ("ExecStart=/a;ExecStop=/s", "ExecStart=/b;ExecStop=/s", true),
            ("ExecStop=/s;Environment=V=1", "ExecStop=/s;Environment=V=2", false),
            ("ExecStart=/a;ExecStop=/s", "ExecStart=/a;ExecStop=/t", false),
            ("ExecStart=/a", "ExecStart=/a;MemoryMax=1M", false),
            ("ExecStart=/a", "ExecStart=/a;[Unit];BindsTo=b.service", false),
            ("ExecStart=/a", "ExecStart=/a;[Install];WantedBy=b.target", false),
            ("ExecStart=/a", "ExecStart=/a;[X-Fleet];Secret=password", false),
        ] {
            assert_eq!(can_preload(&spec(old), &spec(new)), expected, "{old} to {new}");
        }
    }
}
