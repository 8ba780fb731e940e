//! A set of resources, each with an amount.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

use super::resource::{Resource, TermError};

const QUOTES: [char; 2] = ['"', '\''];

/// A `name=amount` term that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{term}` cannot be used: {why}")]
pub struct InvalidResource {
    term: String,
    why: TermError,
}

/// Amounts, sorted by resource. A resource that is not named has the amount 0.
///
/// A plan makes such sets for every machine, so the usual two amounts are stored without allocating.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(SmallVec<[(Resource, u64); 2]>);

impl Resources {
    /// Reads names and amounts, as [`to_pairs`](Self::to_pairs) writes them.
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, InvalidResource> {
        let mut resources = Self::default();
        for (name, amount) in pairs {
            resources.insert(name, amount)?;
        }
        Ok(resources)
    }

    fn insert(&mut self, name: &str, amount: &str) -> Result<(), InvalidResource> {
        let invalid = |why| InvalidResource { term: format!("{name}={amount}"), why };
        let resource = Resource::parse(name).map_err(invalid)?;
        let amount = resource.parse_amount(amount).map_err(invalid)?;
        if self.is_named(&resource) {
            return Err(invalid(TermError::Repeated(resource)));
        }
        *self.amount_mut(&resource) = amount;
        Ok(())
    }

    /// Takes in `name=amount` terms, with commas or blanks between them.
    pub(crate) fn insert_list(&mut self, list: &str) -> Result<(), InvalidResource> {
        // Blanks around a `=` do not end a term, so they are removed first.
        let around_equals: Vec<_> = list.split('=').map(str::trim).collect();
        let list = around_equals.join("=");
        for term in list.split([',', ' ', '\t']) {
            let term = term.trim_matches(QUOTES);
            if term.is_empty() {
                continue;
            }
            let Some((name, amount)) = term.split_once('=') else {
                return Err(InvalidResource { term: term.to_owned(), why: TermError::NoAmount });
            };
            self.insert(name, amount.trim_matches(QUOTES))?;
        }
        Ok(())
    }

    /// The resource's amount, which is first set to 0 if it has none.
    fn amount_mut(&mut self, resource: &Resource) -> &mut u64 {
        let index = match self.0.binary_search_by(|(known, _)| known.cmp(resource)) {
            Ok(index) => index,
            Err(index) => {
                self.0.insert(index, (resource.clone(), 0));
                index
            }
        };
        let (_, amount) = &mut self.0[index];
        amount
    }

    fn is_named(&self, resource: &Resource) -> bool {
        self.0.iter().any(|(known, _)| known == resource)
    }

    /// Gives the resource this amount, unless it has been given one, even 0.
    pub fn default_to(&mut self, resource: &Resource, amount: u64) {
        if !self.is_named(resource) {
            *self.amount_mut(resource) = amount;
        }
    }

    /// The amount of one resource.
    pub fn get(&self, resource: &Resource) -> u64 {
        let entry = self.0.iter().find(|(known, _)| known == resource);
        entry.map_or(0, |(_, amount)| *amount)
    }

    /// The resources whose amount is above 0.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, u64)> {
        let all = self.0.iter().map(|(resource, amount)| (resource, *amount));
        all.filter(|&(_, amount)| amount > 0)
    }

    /// Whether every amount is 0.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Adds each of the other's amounts.
    pub fn add(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            let total = self.amount_mut(resource);
            *total = total.saturating_add(amount);
        }
    }

    /// Takes away each of the other's amounts, and stops at 0.
    pub fn subtract(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            let total = self.amount_mut(resource);
            *total = total.saturating_sub(amount);
        }
    }

    /// Names and amounts, as they would be written.
    pub fn to_pairs(&self) -> BTreeMap<String, String> {
        self.iter()
            .map(|(resource, amount)| (resource.to_string(), resource.format(amount)))
            .collect()
    }
}

impl FromStr for Resources {
    type Err = InvalidResource;

    fn from_str(list: &str) -> Result<Self, InvalidResource> {
        let mut resources = Self::default();
        resources.insert_list(list)?;
        Ok(resources)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = Vec::new();
        for (resource, amount) in self.iter() {
            terms.push(format!("{resource}={}", resource.format(amount)));
        }
        f.write_str(&terms.join(","))
    }
}

impl<'a> std::iter::Sum<&'a Resources> for Resources {
    fn sum<I: Iterator<Item = &'a Resources>>(parts: I) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.add(part);
        }
        total
    }
}

#[cfg(test)]
mod tests {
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
        let parts: [Resources; 2] = ["cpu=0.1".parse().unwrap(), "cpu=0.2".parse().unwrap()];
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
}
