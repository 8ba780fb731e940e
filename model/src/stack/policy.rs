//! How fast a group is updated, and what counts as success.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::InvalidStack;
use crate::machine::check_key;
use crate::{closest, parse_duration};

/// Keys of a policy with their values as written. Files, flags and records all use this form.
pub type PolicyValues = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub canaries: Amount,
    pub max_in_flight: Amount,
    pub zone_key: Option<String>,
    pub min_healthy: Duration,
    pub healthy_deadline: Duration,
    pub promote: Promote,
    pub on_failure: OnFailure,
    pub serial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promote {
    Auto,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Rollback,
    Pause,
}

const PROMOTIONS: [(&str, Promote); 2] = [("auto", Promote::Auto), ("manual", Promote::Manual)];
const ON_FAILURES: [(&str, OnFailure); 2] =
    [("rollback", OnFailure::Rollback), ("pause", OnFailure::Pause)];
const SWITCHES: [(&str, bool); 2] = [("true", true), ("false", false)];

impl Default for Policy {
    fn default() -> Self {
        Self {
            canaries: Amount::Count(1),
            max_in_flight: Amount::Count(1),
            zone_key: None,
            min_healthy: Duration::from_secs(10),
            healthy_deadline: Duration::from_secs(300),
            promote: Promote::Auto,
            on_failure: OnFailure::Rollback,
            serial: true,
        }
    }
}

impl Policy {
    pub fn with(mut self, settings: &PolicyValues) -> Result<Self, InvalidStack> {
        settings.iter().try_for_each(|(key, value)| self.set(key, value)).map_err(InvalidStack)?;
        Ok(self)
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let wrong = |help: &str| format!("{key} cannot be {value:?}: {help}");
        let amount = || {
            Amount::parse(value)
                .ok_or_else(|| wrong("give a count, or a whole percentage up to \"100%\""))
        };
        match key {
            "canaries" => self.canaries = amount()?,
            "max_in_flight" if amount()?.of(1) == 0 => {
                return Err(wrong("nothing would ever be updated"));
            }
            "max_in_flight" => self.max_in_flight = amount()?,
            "zone_key" if value.is_empty() => self.zone_key = None,
            "zone_key" => {
                check_key(value).map_err(|error| error.to_string())?;
                self.zone_key = Some(value.to_owned());
            }
            "min_healthy" if humantime::parse_duration(value) == Ok(Duration::ZERO) => {
                self.min_healthy = Duration::ZERO
            }
            "min_healthy" => self.min_healthy = parse_duration(value).map_err(wrong)?,
            "healthy_deadline" => self.healthy_deadline = parse_duration(value).map_err(wrong)?,
            "promote" => self.promote = choose(PROMOTIONS, value).map_err(|help| wrong(&help))?,
            "on_failure" => {
                self.on_failure = choose(ON_FAILURES, value).map_err(|help| wrong(&help))?
            }
            "serial" => self.serial = choose(SWITCHES, value).map_err(|help| wrong(&help))?,
            _ => {
                let known = Vec::from_iter(self.settings().into_keys());
                return Err(match closest(key, known.iter().map(String::as_str)) {
                    Some(meant) => format!("unknown key `{key}`; did you mean {meant}?"),
                    None => format!("unknown key `{key}`; an update has {}", known.join(", ")),
                });
            }
        }
        Ok(())
    }

    pub fn settings(&self) -> PolicyValues {
        let time = |duration| humantime::format_duration(duration).to_string();
        let settings = [
            ("canaries", self.canaries.to_string()),
            ("max_in_flight", self.max_in_flight.to_string()),
            ("zone_key", self.zone_key.clone().unwrap_or_default()),
            ("min_healthy", time(self.min_healthy)),
            ("healthy_deadline", time(self.healthy_deadline)),
            ("promote", word(PROMOTIONS, self.promote)),
            ("on_failure", word(ON_FAILURES, self.on_failure)),
            ("serial", word(SWITCHES, self.serial)),
        ];
        settings.map(|(key, value)| (key.to_owned(), value)).into()
    }
}

fn choose<T: Copy>(choices: [(&str, T); 2], word: &str) -> Result<T, String> {
    let chosen = choices.iter().find(|(known, _)| *known == word);
    chosen
        .map(|(_, value)| *value)
        .ok_or_else(|| format!("write {} or {}", choices[0].0, choices[1].0))
}

fn word<T: PartialEq>([(first, meaning), (second, _)]: [(&str, T); 2], value: T) -> String {
    if value == meaning { first } else { second }.to_owned()
}

impl Amount {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Count),
        }
    }

    /// For a group of that size. A percentage rounds down, but not to nothing.
    pub fn of(self, size: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (size * percent as usize / 100).max(1),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
