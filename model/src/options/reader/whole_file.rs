//! What can be worked out or checked only once all assignments have been read.

use std::collections::BTreeSet;

use super::assignments::no_value;
use super::state::Reader;
use crate::discovery::port::Ports;
use crate::feature_level::Feature;
use crate::name::UnitName;
use crate::options::placement::OnMachineLoss;
use crate::options::table::{Key, OPTIONS, SECTION, is_fleet_option, option_names};
use crate::options::{contradictions, inputs, job};
use crate::problem::Problem;
use crate::quadlet::implied;
use crate::text::suggest::closest;
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

impl Reader<'_> {
    pub(super) fn check_job(&mut self, file: &UnitFile) {
        if self.placement.job.is_some() {
            self.problems.extend(job::refusals(self.unit, file));
        }
    }

    pub(super) fn check_move_after(&mut self) {
        let Some(span) = self.given.get(&Key::MoveAfter) else { return };
        let options = &self.placement;
        let reason = if options.global {
            "is global"
        } else if options.machine_id.is_some() {
            "has MachineID="
        } else if options.stateful {
            "is stateful"
        } else if options.on_loss == OnMachineLoss::Wait {
            "has OnMachineLoss=wait"
        } else {
            return;
        };
        let message = format!("MoveAfter= cannot move a unit that {reason}");
        self.problems.push(Problem::error(message, "remove one of the two").at(span));
    }

    pub(super) fn complete_discovery(&mut self) {
        let Some(options) = &mut self.runtime.discovery else { return };
        self.placement.fixed_ports = options.port_numbers(&Ports::new()).into_values().collect();
        for (key, problem) in options.complete(self.unit) {
            if let Some(span) = self.given.get(&key) {
                self.problems.push(problem.at(span));
            }
        }
    }

    /// A unit that asks to be started elsewhere when its machine is lost has no data to stay for.
    pub(super) fn is_stateful(&self, file: &UnitFile) -> bool {
        let declares_state = if self.given.contains_key(&Key::Stateful) {
            self.placement.stateful
        } else {
            has_state_directory(file) || implied::has_named_volume(self.unit, file)
        };
        let asks_to_fail_over = self.given.contains_key(&Key::OnMachineLoss)
            && self.placement.on_loss != OnMachineLoss::Wait;
        declares_state && !asks_to_fail_over && !self.placement.global
    }

    pub(super) fn refuse_contradictions(&mut self) {
        for contradiction in contradictions::find(&self.placement) {
            let span = self.given.get(&contradiction.blamed).cloned();
            self.problems.push(Problem { span, ..contradiction.problem });
        }
    }

    pub(super) fn check_inputs(&mut self, file: &UnitFile) {
        let found = [
            (Key::Secret, inputs::refusal_of_secrets(self.unit)),
            (Key::OnFileChange, inputs::doubt_about_reload(file, &self.runtime)),
        ];
        for (key, problem) in found {
            if let Some((problem, span)) = problem.zip(self.given.get(&key)) {
                self.problems.push(problem.at(span));
            }
        }
    }

    pub(super) fn refuse_unknown_options(&mut self, file: &UnitFile) {
        let unknown = file.section(SECTION).filter(|option| !is_fleet_option(&option.name));
        self.problems.extend(unknown.map(unknown_option));
    }

    /// Warns of each empty assignment that has nothing before it to reset.
    pub(super) fn warn_of_needless_resets(&mut self, file: &UnitFile) {
        let mut seen = BTreeSet::new();
        for option in file.section(SECTION) {
            let Some(key) = Key::of(&option.name) else { continue };
            let is_first = seen.insert(key);
            if is_first && option.value.is_empty() {
                self.problems.push(no_value(option));
            }
        }
    }
}

/// The newest feature that a daemon needs in order to read the file.
///
/// An option that has been reset still counts, because an older daemon refuses its very name.
pub(super) fn newest_feature(unit: &UnitName, file: &UnitFile) -> Option<Feature> {
    let is_used = |name: &str| file.section(SECTION).any(|option| option.name == name);
    let mut newest = file.reading().needs_mark().then_some(Feature::SystemdReading);
    for spelling in OPTIONS {
        if spelling.feature > newest && is_used(spelling.name) {
            newest = spelling.feature;
        }
    }
    newest.max(unit.quadlet_kind().map(|_| Feature::Containers))
}

fn has_state_directory(file: &UnitFile) -> bool {
    let sections = ["Service", "Socket", "Mount"];
    sections.into_iter().any(|section| file.values(section, "StateDirectory").next().is_some())
}

fn unknown_option(option: &UnitOption) -> Problem {
    let help = match closest(&option.name, option_names()) {
        Some(known) => format!("did you mean {known}=?"),
        None => {
            let current: Vec<_> = option_names().filter(|name| !name.starts_with("X-")).collect();
            format!("its options are {}", current.join(", "))
        }
    };
    Problem::error(format!("[{SECTION}] has no option {}=", option.name), help).at(&option.span)
}
