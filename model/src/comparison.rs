//! `MachineMetadata=` terms with an operator other than `=`.

use std::cmp::Ordering;
use std::fmt;

use crate::resources::parse_number;
use crate::{Machine, Metadata, UnitSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operator {
    Is,
    IsNot,
    AtMost,
    AtLeast,
    Below,
    Above,
}

/// Longer spellings come before those that they start with.
const SPELLINGS: [(&str, Operator); 6] = [
    ("!=", Operator::IsNot),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("<", Operator::Below),
    (">", Operator::Above),
    ("=", Operator::Is),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Comparison {
    pub(crate) key: String,
    pub(crate) operator: Operator,
    pub(crate) value: String,
}

impl Comparison {
    /// Splits a term at its first operator. `None` if it is not key, operator and value.
    pub(crate) fn parse(term: &str) -> Option<Self> {
        let (key, operator, value) = term.char_indices().find_map(|(at, _)| {
            let (key, rest) = term.split_at(at);
            let mut spellings = SPELLINGS.iter();
            spellings.find_map(|(sign, operator)| Some((key, *operator, rest.strip_prefix(sign)?)))
        })?;
        let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
        let well_formed = !key.is_empty() && !value.is_empty() && !value.contains('=');
        well_formed.then_some(Self { key, operator, value })
    }

    pub(crate) fn orders(&self) -> bool {
        !matches!(self.operator, Operator::Is | Operator::IsNot)
    }

    /// The bound as a number, unless it is written as a version alone. A `+` marks a number.
    fn number(&self) -> Option<f64> {
        parse_number(self.value.strip_prefix('+').unwrap_or(&self.value))
    }

    /// The bound as a version, unless it is written as a number alone. A `v` marks a version.
    fn version(&self) -> Option<Version> {
        Version::parse(&self.value)
    }

    pub(crate) fn has_usable_bound(&self) -> bool {
        self.number().is_some() || self.version().is_some()
    }

    /// Whether the bound, such as `5.9`, is both a decimal and a version.
    pub(crate) fn has_two_readings(&self) -> bool {
        self.orders() && self.number().is_some() && self.version().is_some()
    }

    fn accepts(&self, order: Option<Ordering>) -> bool {
        order.is_some_and(|order| match self.operator {
            Operator::Is => order.is_eq(),
            Operator::IsNot => order.is_ne(),
            Operator::AtMost => order.is_le(),
            Operator::AtLeast => order.is_ge(),
            Operator::Below => order.is_lt(),
            Operator::Above => order.is_gt(),
        })
    }

    fn order_as_number(&self, actual: &str) -> Option<Ordering> {
        parse_number(actual)?.partial_cmp(&self.number()?)
    }

    fn order_as_version(&self, actual: &str) -> Option<Ordering> {
        Some(Version::parse(actual)?.cmp(&self.version()?))
    }

    /// A machine without the key differs from every value, and is above or below none. A bound with
    /// two readings counts as a number, so that a unit which is stored stays where it is.
    pub(crate) fn holds_for(&self, metadata: &Metadata) -> bool {
        match (self.operator, metadata.get(&self.key)) {
            (Operator::Is, actual) => actual == Some(&self.value),
            (Operator::IsNot, actual) => actual != Some(&self.value),
            (_, None) => false,
            (_, Some(actual)) if self.number().is_some() => {
                self.accepts(self.order_as_number(actual))
            }
            (_, Some(actual)) => self.accepts(self.order_as_version(actual)),
        }
    }

    /// Whether a machine's value would pass under one reading of the bound, and not under the other.
    pub(crate) fn is_ambiguous_for(&self, metadata: &Metadata) -> bool {
        let Some(actual) = metadata.get(&self.key).filter(|_| self.has_two_readings()) else {
            return false;
        };
        let as_version = self.order_as_version(actual);
        as_version.is_some()
            && self.accepts(as_version) != self.accepts(self.order_as_number(actual))
    }

    /// How to say which reading is meant.
    pub(crate) fn spellings(&self) -> String {
        let marked = |mark: &str| Self { value: format!("{mark}{}", self.value), ..self.clone() };
        format!("write {} to compare versions, or {} to compare numbers", marked("v"), marked("+"))
    }
}

/// Whole numbers with dots between them. Zeros at the end are left out, as 5.10 is 5.10.0.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version(Vec<u64>);

impl Version {
    /// What follows the numbers, as in `6.1.0-18-amd64`, does not count.
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.strip_prefix('v').unwrap_or(text).split(['-', '+', '~', '_']).next()?;
        let mut parts: Vec<u64> =
            numbers.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        while parts.last() == Some(&0) {
            parts.pop();
        }
        Some(Self(parts))
    }
}

impl Machine {
    /// Why it is unclear whether the machine suits the unit, if it is.
    pub fn ambiguity(&self, unit: &UnitSpec) -> Option<String> {
        let mut terms = unit.placement.comparisons.iter();
        let term = terms.find(|term| term.is_ambiguous_for(&self.metadata))?;
        Some(format!(
            "{}: MachineMetadata={term} gives one answer as a number and another as a version for machine {}, which has {}={}; {}",
            unit.name,
            self.id.short(),
            term.key,
            self.metadata.get(&term.key)?,
            term.spellings()
        ))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelling = SPELLINGS.iter().find(|(_, operator)| *operator == self.operator);
        write!(f, "{}{}{}", self.key, spelling.map_or("", |(sign, _)| sign), self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_that_of_numbers_and_a_missing_key_only_differs() {
        let metadata = [("n", "10"), ("ram", "16G"), ("t", "-2.5"), ("az", "a")];
        let metadata = metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let holds = |term| Comparison::parse(term).unwrap().holds_for(&metadata);
        for term in ["n>9", "n>=10", "n <= 10", "n<10.5", "ram>8192M", "t<0", "az!=b", "x!=1"] {
            assert!(holds(term), "{term}");
        }
        for term in ["n>10", "n<10", "ram<=15G", "az!=a", "az>0", "az<0", "x<1", "x>=1"] {
            assert!(!holds(term), "{term}");
        }
    }

    #[test]
    fn a_bound_is_ambiguous_only_where_its_two_readings_disagree() {
        for (term, actual, holds, is_ambiguous) in [
            ("k>=5.9", "5.10", false, true),
            ("k<5.9", "5.10", true, true),
            ("k>=5.9", "5.10.0-21-amd64", false, true),
            ("k>=5", "6.1.0", false, true),
            ("k>=5.10", "5.9", true, true),
            ("k>=5.9", "6.1", true, false),
            ("k>=5.9", "4.19", false, false),
            ("k>=8", "16", true, false),
            ("k>=8", "16G", true, false),
            ("k>=v5.9", "5.10", true, false),
            ("k>=v5.10", "5.9", false, false),
            ("k>=5.9.0", "5.10.0-21-amd64", true, false),
            ("k<=v5.10", "v5.10.0", true, false),
            ("k>=+5.9", "5.10", false, false),
            ("k<+0.5", "0.25", true, false),
        ] {
            let (term, metadata) =
                (Comparison::parse(term).unwrap(), [("k".into(), actual.into())].into());
            let found = (term.holds_for(&metadata), term.is_ambiguous_for(&metadata));
            assert_eq!(found, (holds, is_ambiguous), "{term} for {actual}");
        }
    }
}
