//! How fast a group is updated, and what counts as success.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::error::InvalidStack;
use crate::machine::metadata::check_key;
use crate::name::InvalidName;
use crate::text::duration::parse_duration;
use crate::text::suggest::closest;

/// Keys of a policy with their values as written. Files, flags and records all use this form.
pub type PolicyValues = BTreeMap<String, String>;

/// A group's update strategy, as its `update` table gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// This many instances go first, and the rest wait until they have all proved healthy.
    pub canaries: Amount,
    /// This many instances may be updating at once.
    pub max_in_flight: Amount,
    /// The values of this metadata key are zones, which are updated one after another.
    pub zone_key: Option<String>,
    /// An instance must stay ready for this long.
    pub min_healthy: Duration,
    /// An instance has this long to get ready.
    pub healthy_deadline: Duration,
    pub promote: Promote,
    pub on_failure: OnFailure,
    /// The group is updated on its own. Neighbours that are not serial are updated side by side.
    pub serial: bool,
    /// A spare instance serves while the others are restarted.
    pub surge: bool,
}

/// A number of instances, as such or as a share of their group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

/// Who lets a rollout go on once its canaries are healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promote {
    /// The leader does.
    Auto,
    /// An operator does.
    Manual,
}

/// What a rollout does when an instance fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// It puts back what it has changed.
    Rollback,
    /// It stops, and waits for an operator.
    Pause,
}

/// Why a key of a policy cannot be set.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidPolicy {
    #[error("{key} cannot be {value:?}: {help}")]
    BadValue { key: String, value: String, help: &'static str },
    #[error(transparent)]
    BadZoneKey(#[from] InvalidName),
    #[error("unknown key `{key}`; {help}")]
    UnknownKey { key: String, help: String },
}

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
            surge: false,
        }
    }
}

impl Policy {
    /// The policy with these values set over it.
    pub fn with(mut self, values: &PolicyValues) -> Result<Self, InvalidStack> {
        for (key, value) in values {
            self.set(key, value).map_err(|error| InvalidStack(error.to_string()))?;
        }
        Ok(self)
    }

    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), InvalidPolicy> {
        let bad_value =
            |help| InvalidPolicy::BadValue { key: key.into(), value: value.into(), help };
        match key {
            "canaries" => self.canaries = Amount::parse(value).map_err(bad_value)?,
            "max_in_flight" => {
                self.max_in_flight = parse_max_in_flight(value).map_err(bad_value)?
            }
            "zone_key" => self.zone_key = parse_zone_key(value)?,
            "min_healthy" => self.min_healthy = parse_min_healthy(value).map_err(bad_value)?,
            "healthy_deadline" => {
                self.healthy_deadline = parse_duration(value).map_err(bad_value)?
            }
            "promote" => self.promote = Promote::parse(value).map_err(bad_value)?,
            "on_failure" => self.on_failure = OnFailure::parse(value).map_err(bad_value)?,
            "serial" => {
                self.serial = value.parse().map_err(|_| bad_value("write true or false"))?
            }
            "surge" => self.surge = value.parse().map_err(|_| bad_value("write true or false"))?,
            _ => return Err(self.unknown_key(key)),
        }
        Ok(())
    }

    fn unknown_key(&self, key: &str) -> InvalidPolicy {
        let known: Vec<_> = Self { surge: true, ..self.clone() }.settings().into_keys().collect();
        let help = match closest(key, known.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("an update has {}", known.join(", ")),
        };
        InvalidPolicy::UnknownKey { key: key.to_owned(), help }
    }

    /// Every key with its value, in the form that [`with`](Self::with) reads back.
    pub fn settings(&self) -> PolicyValues {
        let time = |duration| humantime::format_duration(duration).to_string();
        let mut settings = PolicyValues::from([
            ("canaries".into(), self.canaries.to_string()),
            ("max_in_flight".into(), self.max_in_flight.to_string()),
            ("zone_key".into(), self.zone_key.clone().unwrap_or_default()),
            ("min_healthy".into(), time(self.min_healthy)),
            ("healthy_deadline".into(), time(self.healthy_deadline)),
            ("promote".into(), self.promote.word().into()),
            ("on_failure".into(), self.on_failure.word().into()),
            ("serial".into(), self.serial.to_string()),
        ]);
        // An older daemon would refuse the key, so it is there only if it is used.
        if self.surge {
            settings.insert("surge".into(), true.to_string());
        }
        settings
    }
}

// The error of each parser below says what to write instead.

fn parse_max_in_flight(text: &str) -> Result<Amount, &'static str> {
    match Amount::parse(text)? {
        Amount::Count(0) | Amount::Percent(0) => Err("nothing would ever be updated"),
        amount => Ok(amount),
    }
}

/// An empty key means that there are no zones.
fn parse_zone_key(text: &str) -> Result<Option<String>, InvalidName> {
    if text.is_empty() {
        return Ok(None);
    }
    check_key(text)?;
    Ok(Some(text.to_owned()))
}

/// Unlike any other time, this one may be zero.
fn parse_min_healthy(text: &str) -> Result<Duration, &'static str> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) {
        return Ok(Duration::ZERO);
    }
    parse_duration(text)
}

impl Promote {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text {
            "auto" => Ok(Self::Auto),
            "manual" => Ok(Self::Manual),
            _ => Err("write auto or manual"),
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Manual => "manual",
        }
    }
}

impl OnFailure {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text {
            "rollback" => Ok(Self::Rollback),
            "pause" => Ok(Self::Pause),
            _ => Err("write rollback or pause"),
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Rollback => "rollback",
            Self::Pause => "pause",
        }
    }
}

impl Amount {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const HELP: &str = "give a count, or a whole percentage up to \"100%\"";
        let Some(percent) = text.strip_suffix('%') else {
            return text.parse().map(Self::Count).map_err(|_| HELP);
        };
        match percent.parse() {
            Ok(percent @ 0..=100) => Ok(Self::Percent(percent)),
            _ => Err(HELP),
        }
    }

    /// How many instances it is in a group of that size. A percentage rounds down, but not to 0.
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
