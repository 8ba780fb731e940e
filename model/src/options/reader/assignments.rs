//! Reads the section's assignments, one at a time.

use super::state::Reader;
use crate::machine::id::MachineId;
use crate::machine::metadata::check_key;
use crate::name::UnitName;
use crate::options::comparison::{Comparison, Operator};
use crate::options::confinement::Confinement;
use crate::options::glob::Glob;
use crate::options::health::{EXEC_PREFIX, HealthCheck};
use crate::options::job::JobOptions;
use crate::options::placement::OnMachineLoss;
use crate::options::runtime::{DiscoveryOptions, OnUnhealthy};
use crate::options::table::{Key, OPTIONS, SECTION};
use crate::options::{discovery, inputs, job, terms};
use crate::problem::Problem;
use crate::resources::resource::Resource;
use crate::text::suggest::closest;
use crate::text::words::{append_for_shell, parse_boolean};
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

impl Reader<'_> {
    pub(super) fn read_section(&mut self, file: &UnitFile) {
        let in_force: Vec<_> = file.in_force(SECTION).collect();
        for spelling in OPTIONS {
            for option in in_force.iter().filter(|option| option.name == spelling.name) {
                self.given.insert(spelling.key, option.span.clone());
                if let Err(problem) = self.read_assignment(spelling.key, option) {
                    self.problems.push(problem.at(&option.span));
                }
            }
        }
    }

    fn read_assignment(&mut self, key: Key, option: &UnitOption) -> Result<(), Problem> {
        let terms = terms::split(self.unit, key, &option.value)?;
        if terms.is_empty() {
            self.problems.push(no_value(option));
        }
        for term in terms {
            self.read_term(key, &term, option)?;
        }
        Ok(())
    }

    /// Puts one term of an option into its field. Every option has an arm here.
    fn read_term(&mut self, key: Key, term: &str, option: &UnitOption) -> Result<(), Problem> {
        let unit = self.unit;
        match key {
            Key::MachineId => self.read_machine_id(term, option)?,
            Key::MachineOf => self.read_machine_of(term)?,
            Key::MachineMetadata => self.read_metadata(term, option)?,
            Key::Conflicts => {
                let patterns = self.parse_patterns(term, option)?;
                self.placement.conflicts.extend(patterns);
            }
            Key::Replaces => {
                let patterns = self.parse_patterns(term, option)?;
                self.placement.replaces.extend(patterns);
            }
            Key::Global => self.placement.global = boolean(term)?,
            Key::Yield => self.placement.yields = boolean(term)?,
            Key::OnMachineLoss => self.placement.on_loss = on_machine_loss(term)?,
            Key::Resources => self.read_resources(term, option)?,
            Key::Spread => self.read_spread(term, option)?,
            Key::Stateful => self.placement.stateful = boolean(term)?,
            Key::Overlap => self.placement.overlap = Some(boolean(term)?),
            Key::Confine => self.placement.confinement = Some(confinement(term)?.into()),
            Key::HealthCheck => self.read_health_check(term)?,
            Key::File => self.runtime.files.push(inputs::file(term)?),
            Key::Artifact => self.read_artifact(term, option)?,
            Key::Secret => inputs::add_secrets(&mut self.runtime.secrets, term)?,
            Key::PullSecret => self.runtime.pull_secret = Some(inputs::pull_secret(unit, term)?),
            Key::OnFileChange => self.runtime.on_file_change = inputs::on_file_change(term)?,
            Key::Validate => self.runtime.validations.push(term.to_owned()),
            Key::Priority => self.placement.priority = priority(term)?,
            Key::OnUnhealthy => self.read_on_unhealthy(term)?,
            Key::MoveAfter => self.runtime.move_after = Some(job::move_after(term)?),
            Key::Schedule => self.read_schedule(term)?,
            Key::Retries => self.job().retries = job::retries(term)?,
            Key::Port => self.discovery().add_port(unit, term)?,
            Key::Provides => self.discovery().service = Some(discovery::service(term)?),
            Key::Uses => self.discovery().add_use(unit, term)?,
            Key::WaitFor => self.discovery().add_wait(term)?,
            Key::LiveFile => {
                let path = discovery::live_file(term)?;
                self.discovery().live_files.insert(path.clone());
                self.runtime.files.push(path);
            }
            Key::StopDelay => self.discovery().stop_delay = discovery::stop_delay(term)?,
        }
        Ok(())
    }

    fn job(&mut self) -> &mut JobOptions {
        self.placement.job.get_or_insert_default()
    }

    /// A timer would add a second event to the first, so neither may be dropped in silence.
    fn read_schedule(&mut self, term: &str) -> Result<(), Problem> {
        if self.job().schedule.replace(job::schedule(term)?).is_some() {
            let help = "join them, as in Mon,Thu 02,14:30, or make two jobs";
            return Err(Problem::error("a job has only one Schedule=", help));
        }
        Ok(())
    }

    fn discovery(&mut self) -> &mut DiscoveryOptions {
        self.runtime.discovery.get_or_insert_with(|| DiscoveryOptions::NONE.clone().into())
    }

    fn read_on_unhealthy(&mut self, term: &str) -> Result<(), Problem> {
        self.runtime.on_unhealthy = match term.to_ascii_lowercase().as_str() {
            "report" => OnUnhealthy::Report,
            "restart" if self.runtime.health_checks.is_empty() => {
                let why = "nothing would find the unit unhealthy";
                return Err(Problem::error(why, "add a HealthCheck=, or use systemd's Restart="));
            }
            "restart" => OnUnhealthy::Restart,
            _ => {
                return Err(Problem::error(
                    format!("`{term}` is not an action"),
                    "write report or restart",
                ));
            }
        };
        Ok(())
    }

    fn read_health_check(&mut self, term: &str) -> Result<(), Problem> {
        let check = if term.starts_with(EXEC_PREFIX) {
            self.unit.expand_with(term, append_for_shell)
        } else {
            self.unit.expand(term)
        };
        let ports = self.runtime.discovery.iter().flat_map(|options| options.ports.keys());
        let parsed = HealthCheck::parse_with_ports(&check, ports).map_err(|why| {
            let help = if check.contains("PORT_") {
                "${PORT_HTTP} needs Port=http in the same unit"
            } else {
                "write http://localhost:8080/health, tcp://localhost:5432 or exec:COMMAND"
            };
            Problem::error(format!("`{check}` is no health check: {why}"), help)
        })?;
        self.runtime.health_checks.push(parsed);
        Ok(())
    }

    fn read_machine_id(&mut self, term: &str, option: &UnitOption) -> Result<(), Problem> {
        let help = "copy the ID from `fleetctl list-machines --full`";
        let id =
            term.parse::<MachineId>().map_err(|error| Problem::error(error.to_string(), help))?;
        if !matches!(id.as_str().len(), MachineId::SHORT_CHARS | MachineId::WHOLE_CHARS) {
            let message = format!("{id} is neither a whole machine ID nor its first 8 characters");
            self.warn(option, message, help);
        }
        match &self.placement.machine_id {
            None => self.placement.machine_id = Some(id),
            Some(first) if *first == id => {}
            Some(first) => {
                let message = format!("machine {id} is ignored, because {first} is named first");
                self.warn(option, message, "use MachineMetadata= to allow several machines");
            }
        }
        Ok(())
    }

    fn read_machine_of(&mut self, term: &str) -> Result<(), Problem> {
        let help = "name one unit in full, as in MachineOf=web@%i.service";
        let target =
            term.parse::<UnitName>().map_err(|error| Problem::error(error.to_string(), help))?;
        if target.is_template() {
            return Err(Problem::error(format!("{target} is a template, which never runs"), help));
        }
        if target != *self.unit {
            self.placement.machine_of.insert(target);
        }
        Ok(())
    }

    fn read_metadata(&mut self, term: &str, option: &UnitOption) -> Result<(), Problem> {
        let Some(comparison) = Comparison::parse(term) else {
            let help = "write key=value, with blanks between terms: MachineMetadata=az=a cores>=8";
            return Err(Problem::error(format!("`{term}` is not a metadata term"), help));
        };
        if comparison.is_ordering() && !comparison.has_usable_bound() {
            let message = format!("`{}` in `{term}` is not a number", comparison.value);
            let help =
                "<, <=, > and >= compare numbers, such as 8 or 16G, or versions, such as v5.10";
            return Err(Problem::error(message, help));
        }
        self.warn_of_doubtful_metadata(term, &comparison, option);
        if comparison.operator == Operator::Is {
            let allowed = self.placement.metadata.entry(comparison.key).or_default();
            allowed.insert(comparison.value);
        } else {
            self.placement.comparisons.insert(comparison);
        }
        Ok(())
    }

    fn warn_of_doubtful_metadata(
        &mut self,
        term: &str,
        comparison: &Comparison,
        option: &UnitOption,
    ) {
        let value = &comparison.value;
        if comparison.has_two_readings() && value.contains('.') {
            let message = format!("`{value}` may be a decimal or a version");
            self.warn(option, message, comparison.how_to_disambiguate());
        }
        if comparison.operator == Operator::Is && value.starts_with(['<', '>']) {
            let message = format!("`{term}` asks for the value `{value}`");
            self.warn(option, message, "to compare, write <= or >=");
        }
        if let Some(character) = term.chars().find(|&c| "“”‘’,%".contains(c)) {
            let message = format!("the `{character}` in `{term}` is matched as plain text");
            let help =
                "quote with \" or ', repeat the key for each value, and use only %n %N %p %i";
            self.warn(option, message, help);
        }
    }

    fn read_resources(&mut self, list: &str, option: &UnitOption) -> Result<(), Problem> {
        let help = "write amounts such as Resources=memory=512M cpu=0.5 gpu=1";
        let resources = &mut self.placement.resources;
        let earlier = resources.clone();
        resources.insert_list(list).map_err(|error| Problem::error(error.to_string(), help))?;
        let added = resources.iter().filter(|(resource, _)| earlier.get(resource) == 0);
        for (resource, amount) in added {
            if let Some(warning) = doubtful_reservation(resource, amount) {
                self.problems.push(warning.at(&option.span));
            }
        }
        Ok(())
    }

    fn read_artifact(&mut self, value: &str, option: &UnitOption) -> Result<(), Problem> {
        let artifact = inputs::artifact(value)?;
        if artifact.sends_secret_in_the_clear() {
            self.warn(
                option,
                "the secret would cross the network unencrypted".into(),
                "use https://",
            );
        }
        self.runtime.artifacts.push(artifact);
        Ok(())
    }

    fn read_spread(&mut self, key: &str, option: &UnitOption) -> Result<(), Problem> {
        let help = "name a metadata key, as in Spread=az";
        check_key(key).map_err(|error| Problem::error(error.to_string(), help))?;
        if self.unit.family().is_none() {
            let message =
                format!("{} is no template's instance, so Spread= has no effect", self.unit);
            self.warn(option, message, "make it a template, such as web@.service");
        }
        self.placement.spread.insert(key.to_owned());
        Ok(())
    }

    /// A quoted term may hold several patterns, because no unit name holds a blank.
    fn parse_patterns(&mut self, term: &str, option: &UnitOption) -> Result<Vec<Glob>, Problem> {
        let mut globs = Vec::new();
        for pattern in term.split_whitespace() {
            let glob = Glob::for_unit_names(pattern).map_err(|why| {
                let help = "patterns use *, ?, [a-z] and [^a], with blanks between them";
                Problem::error(format!("`{pattern}` is not a valid pattern: {why}"), help)
            })?;
            if glob.can_match_nothing() {
                let message = format!("`{pattern}` can match no unit that runs");
                self.warn(option, message, "match whole names, as in db.service or web@*.service");
            }
            globs.push(glob);
        }
        Ok(globs)
    }

    fn warn(&mut self, option: &UnitOption, message: String, help: impl Into<String>) {
        self.problems.push(Problem::warning(message, help).at(&option.span));
    }
}

/// A warning about a reservation that is valid, but probably not what was meant.
fn doubtful_reservation(resource: &Resource, amount: u64) -> Option<Problem> {
    const LEAST_LIKELY_MEMORY: u64 = 1 << 20;
    match resource {
        Resource::Memory if amount < LEAST_LIKELY_MEMORY => {
            Some(Problem::warning(format!("this reserves {amount} bytes of memory"), "add M or G"))
        }
        Resource::Counter(name) => {
            let meant = match name.to_ascii_lowercase().as_str() {
                "mem" | "ram" => "memory",
                "cpus" | "cores" => "cpu",
                other => closest(other, ["memory"])?,
            };
            let message = format!("{name} is a counter, which machines must declare");
            Some(Problem::warning(message, format!("did you mean {meant}?")))
        }
        Resource::Memory | Resource::Cpu => None,
    }
}

fn priority(term: &str) -> Result<i32, Problem> {
    let help = "write Priority=10, or Priority=-10 for a unit that can wait";
    term.parse().map_err(|_| Problem::error(format!("`{term}` is not a priority"), help))
}

fn confinement(term: &str) -> Result<Confinement, Problem> {
    let help = "write a stack and its machines, as in Confine=shop team=shop";
    term.parse::<Confinement>().map_err(|error| Problem::error(error.to_string(), help))
}

fn boolean(term: &str) -> Result<bool, Problem> {
    parse_boolean(term)
        .ok_or_else(|| Problem::error(format!("`{term}` is not a boolean"), "write true or false"))
}

fn on_machine_loss(term: &str) -> Result<OnMachineLoss, Problem> {
    match term.to_ascii_lowercase().as_str() {
        "reschedule" => Ok(OnMachineLoss::Reschedule),
        "fence" => Ok(OnMachineLoss::Fence),
        "wait" => Ok(OnMachineLoss::Wait),
        _ => {
            let help = "write reschedule, fence or wait";
            Err(Problem::error(format!("`{term}` is not a policy"), help))
        }
    }
}

pub(super) fn no_value(option: &UnitOption) -> Problem {
    let message = format!("{}= has no value, so it has no effect", option.name);
    Problem::warning(message, "give it a value or remove it").at(&option.span)
}
