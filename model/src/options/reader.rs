//! Reads a unit file's `[X-Fleet]` section into placement options and runtime options.
//!
//! The reader goes on after an error, so that all of a file's problems are reported at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::comparison::{Comparison, Operator};
use super::confinement::Confinement;
use super::glob::Glob;
use super::health::{EXEC_PREFIX, HealthCheck};
use super::job::JobOptions;
use super::placement::{OnMachineLoss, PlacementOptions};
use super::runtime::{DiscoveryOptions, OnUnhealthy, RuntimeOptions};
use super::table::{Key, OPTIONS, SECTION, is_fleet_option, option_names};
use super::{contradictions, discovery, inputs, job, terms};
use crate::discovery::port::Ports;
use crate::feature_level::Feature;
use crate::machine::id::MachineId;
use crate::machine::metadata::check_key;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::quadlet::container::Container;
use crate::quadlet::implied;
use crate::resources::resource::Resource;
use crate::text::suggest::closest;
use crate::text::words::{append_for_shell, parse_boolean};
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

/// All of a unit's `[X-Fleet]` options.
pub(crate) struct FleetOptions {
    pub placement: PlacementOptions,
    pub runtime: RuntimeOptions,
}

impl FleetOptions {
    /// Reads the options that `file` gives the unit, and adds what is wrong to `problems`.
    pub(crate) fn read(unit: &UnitName, file: &UnitFile, problems: &mut Vec<Problem>) -> Self {
        let mut reader = Reader {
            unit,
            placement: PlacementOptions::default(),
            runtime: RuntimeOptions::default(),
            given: BTreeMap::new(),
            problems,
        };
        // This comes first, so that `OnUnhealthy=` finds it.
        if Container::of(unit, file).is_some_and(Container::has_health_command) {
            reader.runtime.health_checks.push(HealthCheck::Podman);
        }
        reader.read_section(file);
        let Reader { placement, runtime, problems, .. } = &mut reader;
        problems.extend(implied::complete(unit, file, placement, runtime));
        reader.refuse_contradictions();
        reader.check_inputs(file);
        reader.complete_discovery();
        reader.placement.stateful = reader.is_stateful(file);
        reader.check_job(file);
        reader.check_move_after();
        reader.placement.newest_feature = newest_feature(unit, file);
        reader.refuse_unknown_options(file);
        reader.warn_of_needless_resets(file);
        Self { placement: reader.placement, runtime: reader.runtime }
    }
}

/// The options that have been read so far.
struct Reader<'a> {
    unit: &'a UnitName,
    placement: PlacementOptions,
    runtime: RuntimeOptions,
    /// Each option that the file gives, with the place of the assignment that was read last.
    given: BTreeMap<Key, Range<usize>>,
    problems: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    fn read_section(&mut self, file: &UnitFile) {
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

    fn check_job(&mut self, file: &UnitFile) {
        if self.placement.job.is_some() {
            self.problems.extend(job::refusals(self.unit, file));
        }
    }

    fn check_move_after(&mut self) {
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

    fn discovery(&mut self) -> &mut DiscoveryOptions {
        self.runtime.discovery.get_or_insert_with(|| DiscoveryOptions::NONE.clone().into())
    }

    fn complete_discovery(&mut self) {
        let Some(options) = &mut self.runtime.discovery else { return };
        self.placement.fixed_ports = options.port_numbers(&Ports::new()).into_values().collect();
        for (key, problem) in options.complete(self.unit) {
            if let Some(span) = self.given.get(&key) {
                self.problems.push(problem.at(span));
            }
        }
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

    /// A unit that asks to be started elsewhere when its machine is lost has no data to stay for.
    fn is_stateful(&self, file: &UnitFile) -> bool {
        let declares_state = if self.given.contains_key(&Key::Stateful) {
            self.placement.stateful
        } else {
            has_state_directory(file) || implied::has_named_volume(self.unit, file)
        };
        let asks_to_fail_over = self.given.contains_key(&Key::OnMachineLoss)
            && self.placement.on_loss != OnMachineLoss::Wait;
        declares_state && !asks_to_fail_over && !self.placement.global
    }

    fn refuse_contradictions(&mut self) {
        for contradiction in contradictions::find(&self.placement) {
            let span = self.given.get(&contradiction.blamed).cloned();
            self.problems.push(Problem { span, ..contradiction.problem });
        }
    }

    fn check_inputs(&mut self, file: &UnitFile) {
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

    fn refuse_unknown_options(&mut self, file: &UnitFile) {
        let unknown = file.section(SECTION).filter(|option| !is_fleet_option(&option.name));
        self.problems.extend(unknown.map(unknown_option));
    }

    /// Warns of each empty assignment that has nothing before it to reset.
    fn warn_of_needless_resets(&mut self, file: &UnitFile) {
        let mut seen = BTreeSet::new();
        for option in file.section(SECTION) {
            let Some(key) = Key::of(&option.name) else { continue };
            let is_first = seen.insert(key);
            if is_first && option.value.is_empty() {
                self.problems.push(no_value(option));
            }
        }
    }

    fn warn(&mut self, option: &UnitOption, message: String, help: impl Into<String>) {
        self.problems.push(Problem::warning(message, help).at(&option.span));
    }
}

/// The newest feature that a daemon needs in order to read the file.
///
/// An option that has been reset still counts, because an older daemon refuses its very name.
fn newest_feature(unit: &UnitName, file: &UnitFile) -> Option<Feature> {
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

fn no_value(option: &UnitOption) -> Problem {
    let message = format!("{}= has no value, so it has no effect", option.name);
    Problem::warning(message, "give it a value or remove it").at(&option.span)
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
