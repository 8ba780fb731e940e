//! Amounts of memory, CPU and counted things: what machines offer and units reserve.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const SIZE_SUFFIXES: [&str; 5] = ["K", "M", "G", "T", "P"];
const MILLICORES: u64 = 1_000;
/// Leaves room to add up a machine's reservations without overflow.
const MAX_AMOUNT: u64 = 1 << 56;
const MAX_NAME_CHARS: usize = 64;

/// Memory is kept in bytes, CPU in thousandths of a core, and anything else as a count.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Cpu,
    Memory,
    Counter(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{term}` cannot be used: {why}")]
pub struct InvalidResource {
    term: String,
    why: String,
}

impl Resource {
    fn parse(name: &str) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        match name.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "memory" => Ok(Self::Memory),
            _ if plain && (1..=MAX_NAME_CHARS).contains(&name.len()) => {
                Ok(Self::Counter(name.into()))
            }
            _ => {
                Err(format!("a resource's name is 1 to {MAX_NAME_CHARS} letters, digits and _ . -"))
            }
        }
    }

    fn parse_amount(&self, text: &str) -> Result<u64, String> {
        let (digits, suffix) = split_number(text);
        let (scale, form) = match self {
            Self::Cpu => (
                [("", MILLICORES), ("m", 1)].iter().find(|(s, _)| *s == suffix).map(|(_, n)| *n),
                "write cores, to a thousandth, as in 2, 0.5 or 250m",
            ),
            Self::Memory => (size_scale(suffix), "write a size, as in 512M or 1.5G"),
            Self::Counter(_) => (size_scale(suffix), "write a whole number, or a size such as 20G"),
        };
        let (scale, (numerator, denominator)) = scale.zip(decimal(digits)).ok_or(form)?;
        let scaled = numerator.saturating_mul(scale.into());
        let is_size = *self != Self::Cpu && scale > 1;
        if scaled % denominator != 0 && !is_size {
            return Err(form.into());
        }
        let amount = u64::try_from(scaled.div_ceil(denominator)).ok();
        amount.filter(|amount| *amount <= MAX_AMOUNT).ok_or_else(|| "it is too large".into())
    }

    /// The amount as it would be written, exactly.
    pub fn format(&self, amount: u64) -> String {
        if *self == Self::Cpu {
            let cores = format!("{}.{:03}", amount / MILLICORES, amount % MILLICORES);
            return cores.trim_end_matches('0').trim_end_matches('.').to_owned();
        }
        let sizes =
            SIZE_SUFFIXES.iter().zip(1..).map(|(suffix, power)| (suffix, 1 << (10 * power)));
        // 2048 of a counted thing is no size.
        let sizes = sizes.skip(usize::from(*self != Self::Memory));
        match sizes.filter(|(_, scale)| amount > 0 && amount.is_multiple_of(*scale)).last() {
            Some((suffix, scale)) => format!("{}{suffix}", amount / scale),
            None => amount.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Counter(name) => name,
        })
    }
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `K`, `Ki`, `KB` and `KiB` all mean 1,024, as `K` does to systemd.
fn size_scale(suffix: &str) -> Option<u64> {
    let suffix = suffix.to_ascii_uppercase();
    let suffix = suffix.strip_suffix('B').unwrap_or(&suffix);
    if suffix.is_empty() {
        return Some(1);
    }
    let suffix = suffix.strip_suffix('I').unwrap_or(suffix);
    SIZE_SUFFIXES.iter().position(|known| *known == suffix).map(|at| 1 << (10 * (at + 1)))
}

/// A decimal as a fraction, so that 0.1 + 0.2 fits 0.3.
fn decimal(digits: &str) -> Option<(u128, u128)> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let denominator = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some((format!("{whole}{fraction}").parse().ok()?, denominator))
}

/// A signed decimal, perhaps with a size's suffix, for comparing metadata.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    let (digits, suffix) = split_number(text);
    Some(sign * digits.parse::<f64>().ok()? * size_scale(suffix)? as f64)
}

/// A resource that is not named has the amount 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(Vec<(Resource, u64)>);

impl Resources {
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, InvalidResource> {
        let mut resources = Self::default();
        pairs.into_iter().try_for_each(|(name, amount)| resources.insert(name, amount))?;
        Ok(resources)
    }

    fn insert(&mut self, name: &str, amount: &str) -> Result<(), InvalidResource> {
        let invalid = |why| InvalidResource { term: format!("{name}={amount}"), why };
        let resource = Resource::parse(name).map_err(invalid)?;
        let amount = resource.parse_amount(amount).map_err(invalid)?;
        if self.names(&resource) {
            return Err(invalid(format!("{resource} is given twice")));
        }
        *self.entry(&resource) = amount;
        Ok(())
    }

    /// Takes in `name=amount` terms, with commas or blanks between them.
    pub(crate) fn insert_list(&mut self, list: &str) -> Result<(), InvalidResource> {
        let list = list.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let terms = list.split([',', ' ', '\t']).map(|term| term.trim_matches(['"', '\'']));
        terms.filter(|term| !term.is_empty()).try_for_each(|term| {
            let (name, amount) = term.split_once('=').ok_or_else(|| InvalidResource {
                term: term.to_owned(),
                why: "write name=amount, as in memory=512M".into(),
            })?;
            self.insert(name, amount.trim_matches(['"', '\'']))
        })
    }

    fn entry(&mut self, resource: &Resource) -> &mut u64 {
        let at = self.0.binary_search_by(|(known, _)| known.cmp(resource)).unwrap_or_else(|at| {
            self.0.insert(at, (resource.clone(), 0));
            at
        });
        &mut self.0[at].1
    }

    fn names(&self, resource: &Resource) -> bool {
        self.0.iter().any(|(known, _)| known == resource)
    }

    /// Gives the resource this amount, unless it has been given one, even 0.
    pub fn default_to(&mut self, resource: &Resource, amount: u64) {
        if !self.names(resource) {
            *self.entry(resource) = amount;
        }
    }

    pub fn get(&self, resource: &Resource) -> u64 {
        self.0.iter().find(|(known, _)| known == resource).map_or(0, |(_, amount)| *amount)
    }

    /// Those with an amount above 0.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, u64)> {
        self.0.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn add(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            let total = self.entry(resource);
            *total = total.saturating_add(amount);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            let total = self.entry(resource);
            *total = total.saturating_sub(amount);
        }
    }

    /// Names and amounts, as they would be written.
    pub fn to_pairs(&self) -> BTreeMap<String, String> {
        self.iter().map(|(name, amount)| (name.to_string(), name.format(amount))).collect()
    }
}

impl FromStr for Resources {
    type Err = InvalidResource;

    fn from_str(list: &str) -> Result<Self, InvalidResource> {
        let mut resources = Self::default();
        resources.insert_list(list).map(|()| resources)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.iter().map(|(name, amount)| format!("{name}={}", name.format(amount)));
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

impl<'a> std::iter::Sum<&'a Resources> for Resources {
    fn sum<I: Iterator<Item = &'a Resources>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.add(part));
        total
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn amounts_are_exact_however_they_are_written() {
        for (given, expected) in [
            ("memory=1.5G cpu=0.5", "cpu=0.5,memory=1536M"),
            ("Memory = 512mib, CPU=250m", "cpu=0.25,memory=512M"),
            ("'memory=2GB' gpu='1' tpu=0", "memory=2G,gpu=1"),
            ("cpu=10 ports=2048 disk=20G memory=1000", "cpu=10,memory=1000,disk=20G,ports=2048"),
        ] {
            assert_eq!(given.parse::<Resources>().unwrap().to_string(), expected);
        }
        let parts = ["cpu=0.1", "cpu=0.2"].map(|list| list.parse::<Resources>().unwrap());
        assert_eq!(parts.iter().sum::<Resources>(), "cpu=0.3".parse().unwrap());
    }

    #[test]
    fn a_bad_quantity_is_refused_with_the_form_to_use() {
        for (bad, help) in [
            ("memory", "name=amount"),
            ("memory=", "a size"),
            ("memory=-1G", "a size"),
            ("memory=1.5", "a size"),
            ("memory=1X", "a size"),
            ("memory=1..2G", "a size"),
            ("memory=99999999999P", "too large"),
            ("cpu=1G", "cores"),
            ("cpu=0.0001", "thousandth"),
            ("cpu=NaN", "cores"),
            ("gpu=0.5", "whole number"),
            ("=1", "name is"),
            ("cpu=1 cpu=2", "twice"),
        ] {
            let message = bad.parse::<Resources>().unwrap_err().to_string();
            assert!(message.contains(help), "{bad}: {message}");
        }
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back(base in 0..1_u64 << 20, shift in 0..36_u32) {
            for resource in [Resource::Cpu, Resource::Memory, Resource::Counter("n".into())] {
                let amount = base << shift;
                prop_assert_eq!(resource.parse_amount(&resource.format(amount)), Ok(amount));
            }
        }
    }
}
