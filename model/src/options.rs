//! What a unit's `[X-Fleet]` section asks of scheduling.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::comparison::{Comparison, Operator};
use crate::glob::Glob;
use crate::machine::check_key;
use crate::words::{append_for_shell, parse_boolean, words};
use crate::{
    Feature, HealthCheck, MachineId, Problem, Resource, Resources, UnitFile, UnitName, UnitOption,
    closest,
};

pub(crate) const SECTION: &str = "X-Fleet";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    MachineId,
    MachineOf,
    MachineMetadata,
    Conflicts,
    Replaces,
    Global,
    Yield,
    OnMachineLoss,
    Resources,
    Spread,
    HealthCheck,
    Stateful,
    Overlap,
}

/// Every spelling. Where a unit names several machines, the earliest spelling here counts.
const KEYS: [(&str, Key); 18] = [
    ("MachineID", Key::MachineId),
    ("MachineOf", Key::MachineOf),
    ("MachineMetadata", Key::MachineMetadata),
    ("Conflicts", Key::Conflicts),
    ("Replaces", Key::Replaces),
    ("Global", Key::Global),
    ("Yield", Key::Yield),
    ("OnMachineLoss", Key::OnMachineLoss),
    ("Resources", Key::Resources),
    ("Spread", Key::Spread),
    ("HealthCheck", Key::HealthCheck),
    ("Stateful", Key::Stateful),
    ("Overlap", Key::Overlap),
    ("X-ConditionMachineID", Key::MachineId),
    ("X-ConditionMachineBootID", Key::MachineId),
    ("X-ConditionMachineOf", Key::MachineOf),
    ("X-ConditionMachineMetadata", Key::MachineMetadata),
    ("X-Conflicts", Key::Conflicts),
];

pub(crate) fn option_names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|(name, _)| *name)
}

/// The name that an option has today, given that or an older spelling.
pub(crate) fn current_spelling(name: &str) -> &str {
    let key = KEYS.iter().find(|(spelling, _)| *spelling == name).map(|(_, key)| *key);
    KEYS.iter().find(|(_, other)| Some(*other) == key).map_or(name, |(spelling, _)| spelling)
}

/// The options that say where a unit may run, with their specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlacementOptions {
    pub machine_id: Option<MachineId>,
    pub machine_of: BTreeSet<UnitName>,
    /// Every key must have one of its values.
    pub metadata: BTreeMap<String, BTreeSet<String>>,
    /// Each must hold.
    pub comparisons: BTreeSet<Comparison>,
    pub(crate) conflicts: Vec<Glob>,
    pub(crate) replaces: Vec<Glob>,
    pub global: bool,
    pub yields: bool,
    pub on_loss: OnMachineLoss,
    pub resources: Resources,
    /// Metadata keys.
    pub spread: BTreeSet<String>,
    /// It keeps data on its machine, and so stays there once it has run.
    pub stateful: bool,
    /// What `Overlap=` says, if it is given.
    pub(crate) overlap: Option<bool>,
    /// The newest feature that the unit uses. A machine must have it in order to get the unit.
    pub newest_feature: Option<Feature>,
}

/// The options that say how a unit runs on its machine. Only the agent reads them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeOptions {
    pub health_checks: Vec<HealthCheck>,
}

/// All of a unit's `[X-Fleet]` options.
pub(crate) struct FleetOptions {
    pub placement: PlacementOptions,
    pub runtime: RuntimeOptions,
}

impl Key {
    /// The feature that the option belongs to, unless every release has it.
    fn feature(self) -> Option<Feature> {
        match self {
            Self::Stateful => Some(Feature::Stateful),
            Self::Overlap => Some(Feature::Overlap),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnMachineLoss {
    /// Start elsewhere. A machine that is only cut off keeps its copy meanwhile.
    #[default]
    Reschedule,
    /// Start elsewhere, but never have two copies.
    Fence,
    /// Stay with the machine.
    Wait,
}

impl FleetOptions {
    pub(crate) fn read(name: &UnitName, file: &UnitFile, problems: &mut Vec<Problem>) -> Self {
        let mut reader = Reader {
            name,
            found: PlacementOptions::default(),
            runtime: RuntimeOptions::default(),
            places: BTreeMap::new(),
            problems,
        };
        let in_force: Vec<_> = file.in_force(SECTION).collect();
        for (spelling, key) in KEYS {
            for option in in_force.iter().filter(|option| option.name == spelling) {
                reader.places.insert(key, option.span.clone());
                if let Err(problem) = reader.add(key, option) {
                    reader.problems.push(problem.at(&option.span));
                }
            }
        }
        reader.refuse_contradictions();
        reader.found.stateful = reader.is_stateful(file);
        reader.found.newest_feature = newest_feature(file);
        let Reader { found, runtime, problems, .. } = reader;
        let unknown = file.section(SECTION).filter(|o| option_names().all(|name| name != o.name));
        problems.extend(unknown.map(unknown_option));
        problems.extend(idle_resets(file));
        Self { placement: found, runtime }
    }
}

/// An option that has been reset still counts, because an older daemon refuses its very name.
fn newest_feature(file: &UnitFile) -> Option<Feature> {
    let is_used = |name: &str| file.section(SECTION).any(|option| option.name == name);
    let newer = KEYS.iter().filter_map(|(name, key)| key.feature().filter(|_| is_used(name)));
    let reading = file.reading().needs_mark().then_some(Feature::SystemdReading);
    newer.chain(reading).max()
}

struct Reader<'a> {
    name: &'a UnitName,
    found: PlacementOptions,
    runtime: RuntimeOptions,
    places: BTreeMap<Key, Range<usize>>,
    problems: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    fn add(&mut self, key: Key, option: &UnitOption) -> Result<(), Problem> {
        let terms = terms(key, &self.expand(key, &option.value))?;
        if terms.is_empty() {
            self.problems.push(no_value(option));
        }
        for term in terms {
            match key {
                Key::MachineId => self.pin(&term, option)?,
                Key::MachineOf => self.follow(&term)?,
                Key::MachineMetadata => self.require_metadata(&term, option)?,
                Key::Conflicts => {
                    let globs = self.globs(&term, option)?;
                    self.found.conflicts.extend(globs);
                }
                Key::Replaces => {
                    let globs = self.globs(&term, option)?;
                    self.found.replaces.extend(globs);
                }
                Key::Global => self.found.global = switch(&term)?,
                Key::Yield => self.found.yields = switch(&term)?,
                Key::Stateful => self.found.stateful = switch(&term)?,
                Key::Overlap => self.found.overlap = Some(switch(&term)?),
                Key::OnMachineLoss => self.found.on_loss = on_loss(&term)?,
                Key::Resources => self.reserve(&term, option)?,
                Key::Spread => self.spread(term, option)?,
                Key::HealthCheck => {
                    self.runtime.health_checks.push(health_check(self.name, &term)?)
                }
            }
        }
        Ok(())
    }

    /// An instance's name may hold a `\`, which a pattern or a shell would take for an escape.
    fn expand(&self, key: Key, value: &str) -> String {
        match key {
            Key::Conflicts | Key::Replaces => {
                self.name.expand_with(value, |text, part| text.push_str(&Glob::escape(part)))
            }
            // A check is split from its list first, as only then is it known to be a command.
            Key::HealthCheck => value.to_owned(),
            _ => self.name.expand(value),
        }
    }

    fn pin(&mut self, term: &str, option: &UnitOption) -> Result<(), Problem> {
        let help = "copy the ID from `fleetctl list-machines --full`";
        let id: MachineId = term.parse().map_err(|e| Problem::error(format!("{e}"), help))?;
        if ![MachineId::SHORT_CHARS, MachineId::WHOLE_CHARS].contains(&id.as_str().len()) {
            let message = format!("{id} is neither a whole machine ID nor its first 8 characters");
            self.warn(option, message, help.into());
        }
        let first = self.found.machine_id.get_or_insert_with(|| id.clone());
        if *first != id {
            let message = format!("machine {id} is ignored, because {first} is named first");
            self.warn(option, message, "use MachineMetadata= to allow several machines".into());
        }
        Ok(())
    }

    fn follow(&mut self, term: &str) -> Result<(), Problem> {
        let help = "name one unit in full, as in MachineOf=web@%i.service";
        let target: UnitName = term.parse().map_err(|e| Problem::error(format!("{e}"), help))?;
        if target.is_template() {
            return Err(Problem::error(format!("{target} is a template, which never runs"), help));
        }
        if target != *self.name {
            self.found.machine_of.insert(target);
        }
        Ok(())
    }

    fn require_metadata(&mut self, term: &str, option: &UnitOption) -> Result<(), Problem> {
        let comparison = Comparison::parse(term).ok_or_else(|| {
            let help = "write key=value, with blanks between terms: MachineMetadata=az=a cores>=8";
            Problem::error(format!("`{term}` is not a metadata term"), help)
        })?;
        let value = &comparison.value;
        if comparison.orders() && !comparison.has_usable_bound() {
            let help =
                "<, <=, > and >= compare numbers, such as 8 or 16G, or versions, such as v5.10";
            return Err(Problem::error(format!("`{value}` in `{term}` is not a number"), help));
        }
        if comparison.has_two_readings() && value.contains('.') {
            let message = format!("`{value}` may be a decimal or a version");
            self.warn(option, message, comparison.spellings());
        }
        if comparison.operator == Operator::Is && value.starts_with(['<', '>']) {
            let message = format!("`{term}` asks for the value `{value}`");
            self.warn(option, message, "to compare, write <= or >=".into());
        }
        if let Some(c) = term.chars().find(|&c| "“”‘’,%".contains(c)) {
            let help =
                "quote with \" or ', repeat the key for each value, and use only %n %N %p %i";
            self.warn(
                option,
                format!("the `{c}` in `{term}` is matched as plain text"),
                help.into(),
            );
        }
        match comparison {
            Comparison { key, operator: Operator::Is, value } => {
                self.found.metadata.entry(key).or_default().insert(value)
            }
            comparison => self.found.comparisons.insert(comparison),
        };
        Ok(())
    }

    fn reserve(&mut self, list: &str, option: &UnitOption) -> Result<(), Problem> {
        const LEAST_LIKELY_MEMORY: u64 = 1 << 20;
        let before = self.found.resources.clone();
        let help = "write amounts such as Resources=memory=512M cpu=0.5 gpu=1";
        self.found.resources.insert_list(list).map_err(|e| Problem::error(e.to_string(), help))?;
        let resources = self.found.resources.clone();
        for (resource, amount) in resources.iter().filter(|(name, _)| before.get(name) == 0) {
            let (message, help) = match resource {
                Resource::Memory if amount < LEAST_LIKELY_MEMORY => {
                    (format!("this reserves {amount} bytes of memory"), "add M or G".into())
                }
                Resource::Counter(name) => {
                    let meant = match name.to_ascii_lowercase().as_str() {
                        "mem" | "ram" => "memory",
                        "cpus" | "cores" => "cpu",
                        name if closest(name, ["memory"]).is_some() => "memory",
                        _ => continue,
                    };
                    let message = format!("{name} is a counter, which machines must declare");
                    (message, format!("did you mean {meant}?"))
                }
                _ => continue,
            };
            self.warn(option, message, help);
        }
        Ok(())
    }

    fn spread(&mut self, key: String, option: &UnitOption) -> Result<(), Problem> {
        let help = "name a metadata key, as in Spread=az";
        check_key(&key).map_err(|error| Problem::error(error.to_string(), help))?;
        if self.name.family().is_none() {
            let message =
                format!("{} is no template's instance, so Spread= has no effect", self.name);
            self.warn(option, message, "make it a template, such as web@.service".into());
        }
        self.found.spread.insert(key);
        Ok(())
    }

    fn globs(&mut self, term: &str, option: &UnitOption) -> Result<Vec<Glob>, Problem> {
        let mut globs = Vec::new();
        for pattern in term.split_whitespace() {
            let malformed = |why: &str| {
                let help = "patterns use *, ?, [a-z] and [^a], with blanks between them";
                Problem::error(format!("`{pattern}` is not a valid pattern: {why}"), help)
            };
            if let Some(c) = pattern.chars().find(|&c| !c.is_ascii() || ",;#%/\"'={}".contains(c)) {
                return Err(malformed(&format!("no unit name holds `{c}`")));
            }
            let glob: Glob = pattern.parse().map_err(malformed)?;
            if glob.can_match_nothing() {
                let message = format!("`{pattern}` can match no unit that runs");
                let help = "match whole names, as in db.service or web@*.service".into();
                self.warn(option, message, help);
            }
            globs.push(glob);
        }
        Ok(globs)
    }

    fn warn(&mut self, option: &UnitOption, message: String, help: String) {
        self.problems.push(Problem::warning(message, help).at(&option.span));
    }

    /// A unit that asks to be started elsewhere when its machine is lost has no data to stay for.
    fn is_stateful(&self, file: &UnitFile) -> bool {
        let has_state_directory = ["Service", "Socket", "Mount"]
            .into_iter()
            .any(|section| file.values(section, "StateDirectory").next().is_some());
        let declares_state = match self.places.contains_key(&Key::Stateful) {
            true => self.found.stateful,
            false => has_state_directory,
        };
        let asks_to_fail_over = self.places.contains_key(&Key::OnMachineLoss)
            && self.found.on_loss != OnMachineLoss::Wait;
        declares_state && !asks_to_fail_over && !self.found.global
    }

    fn refuse_contradictions(&mut self) {
        let found = &self.found;
        let mut refuse = |key, message: String, help: &str| {
            let span = self.places.get(&key).cloned();
            self.problems.push(Problem { span, ..Problem::error(message, help) });
        };
        for (key, name, used) in [
            (Key::MachineId, "MachineID", found.machine_id.is_some()),
            (Key::MachineOf, "MachineOf", !found.machine_of.is_empty()),
            (Key::Replaces, "Replaces", !found.replaces.is_empty()),
            (Key::OnMachineLoss, "OnMachineLoss", found.on_loss != OnMachineLoss::Reschedule),
            (Key::Spread, "Spread", !found.spread.is_empty()),
            (Key::Overlap, "Overlap", found.overlap.is_some()),
        ] {
            if found.global && used {
                let help = "remove one of the two; MachineMetadata= chooses a global's machines";
                refuse(key, format!("Global cannot be used with {name}"), help);
            }
        }
        if found.overlap == Some(true) && found.on_loss == OnMachineLoss::Fence {
            let help = "remove one; a fenced unit never has two copies";
            refuse(Key::Overlap, "Overlap=true contradicts OnMachineLoss=fence".into(), help);
        }
        if found.yields && !found.global {
            let help = "add Global=true or remove Yield=";
            refuse(Key::Yield, "Yield cannot be used without Global".into(), help);
        }
        for (name, globs) in [("Conflicts", &found.conflicts), ("Replaces", &found.replaces)] {
            for target in &found.machine_of {
                if let Some(glob) = globs.iter().find(|glob| glob.matches(target)) {
                    let message = format!("MachineOf={target} contradicts {name}={glob}");
                    refuse(Key::MachineOf, message, "remove one, or narrow the pattern");
                }
            }
        }
    }
}

fn terms(key: Key, value: &str) -> Result<Vec<String>, Problem> {
    let plain = !value.contains(['"', '\'', '#', ';']);
    let operators = value.matches('=').count() + value.matches(['<', '>']).count()
        - value.matches("<=").count()
        - value.matches(">=").count();
    // An unquoted `rack=row 1` is one term, as it was to fleet. So is `cores >= 8`.
    let lone_term = key == Key::MachineMetadata && plain && operators == 1;
    let is_whole = key == Key::HealthCheck && value.starts_with("exec:");
    if lone_term || is_whole {
        return Ok(vec![value.to_owned()]);
    }
    let terms = words(value).ok_or_else(|| Problem::error("a quote is left open", "close it"))?;
    if terms.iter().any(|term| term.starts_with(['#', ';'])) {
        return Err(Problem::error("a comment cannot follow a value", "give it a line of its own"));
    }
    // Blanks may stand around the `=` of an amount.
    Ok(if key == Key::Resources && !terms.is_empty() { vec![terms.join(" ")] } else { terms })
}

fn health_check(name: &UnitName, term: &str) -> Result<HealthCheck, Problem> {
    let is_command = term.starts_with("exec:");
    let term =
        if is_command { name.expand_with(term, append_for_shell) } else { name.expand(term) };
    let help = "write http://localhost:8080/health, tcp://localhost:5432 or exec:COMMAND";
    term.parse().map_err(|why| Problem::error(format!("`{term}` is no health check: {why}"), help))
}

fn switch(term: &str) -> Result<bool, Problem> {
    parse_boolean(term)
        .ok_or_else(|| Problem::error(format!("`{term}` is not a boolean"), "write true or false"))
}

fn on_loss(term: &str) -> Result<OnMachineLoss, Problem> {
    match term.to_ascii_lowercase().as_str() {
        "reschedule" => Ok(OnMachineLoss::Reschedule),
        "fence" => Ok(OnMachineLoss::Fence),
        "wait" => Ok(OnMachineLoss::Wait),
        _ => Err(Problem::error(
            format!("`{term}` is not a policy"),
            "write reschedule, fence or wait",
        )),
    }
}

fn no_value(option: &UnitOption) -> Problem {
    let message = format!("{}= has no value, so it has no effect", option.name);
    Problem::warning(message, "give it a value or remove it").at(&option.span)
}

/// Warns of each empty assignment that has nothing before it to reset.
fn idle_resets(file: &UnitFile) -> Vec<Problem> {
    let mut given = BTreeSet::new();
    let mut problems = Vec::new();
    for option in file.section(SECTION).filter(|o| option_names().any(|name| name == o.name)) {
        let is_first = given.insert(current_spelling(&option.name));
        if is_first && option.value.is_empty() {
            problems.push(no_value(option));
        }
    }
    problems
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
