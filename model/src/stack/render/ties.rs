//! The options that are added to the units of one instance, to tie them together.

use super::{Builder, InvalidStack, Part, triggers};
use crate::options::SECTION;
use crate::{UnitName, UnitSpec};

impl Builder<'_> {
    pub(super) fn append(
        &self,
        part: &mut Part,
        section: &str,
        option: &str,
    ) -> Result<(), InvalidStack> {
        let text = format!("{}\n\n[{section}]\n{option}\n", part.spec.file.text().trim_end());
        self.read(part, &text).map(drop)
    }

    /// Sees to it that a companion goes where its main unit does.
    pub(super) fn tie(&self, companion: &mut Part, main: &UnitSpec) -> Result<(), InvalidStack> {
        let UnitSpec { name, placement, .. } = &companion.spec;
        let unlike = |kind: &str| {
            let why = format!("{name} goes with {}, so both must be {kind}, or neither", main.name);
            Err(self.source.fault(companion.path.span(), why))
        };
        if name.is_template() != main.name.is_template() {
            return unlike("templates");
        }
        if placement.global != main.placement.global {
            return unlike("global");
        }
        if placement.global
            || placement.machine_of.contains(&main.name.as_instance())
            || main.placement.machine_of.contains(&name.as_instance())
        {
            return Ok(());
        }
        self.append(companion, SECTION, &format!("MachineOf={}", peer(&main.name)))
    }

    /// systemd starts no socket whose service is running, so the service must stop with it.
    pub(super) fn bind_to_sockets(&self, parts: &mut [Part]) -> Result<(), InvalidStack> {
        let sockets: Vec<_> = parts
            .iter()
            .map(|part| part.spec.clone())
            .filter(|spec| spec.name.unit_type() == "socket")
            .collect();
        for socket in &sockets {
            for part in parts.iter_mut().filter(|part| triggers(socket, &part.spec.name)) {
                if !part.spec.requires().contains(&socket.name.as_instance()) {
                    self.append(part, "Unit", &format!("Requires={}", peer(&socket.name)))?;
                }
            }
        }
        Ok(())
    }
}

/// How one unit of an instance names another.
fn peer(name: &UnitName) -> String {
    if name.is_template() { name.as_str().replacen('@', "@%i", 1) } else { name.to_string() }
}
