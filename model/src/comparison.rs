//! `MachineMetadata=` terms with an operator other than `=`.

use std::fmt;

use crate::Metadata;
use crate::resources::parse_number;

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

    pub(crate) fn needs_a_number(&self) -> bool {
        !matches!(self.operator, Operator::Is | Operator::IsNot)
    }

    /// A machine without the key differs from every value, and is above or below none.
    pub(crate) fn holds_for(&self, metadata: &Metadata) -> bool {
        let actual = metadata.get(&self.key);
        let numbers = || parse_number(actual?).zip(parse_number(&self.value));
        match self.operator {
            Operator::Is => actual == Some(&self.value),
            Operator::IsNot => actual != Some(&self.value),
            Operator::AtMost => numbers().is_some_and(|(actual, bound)| actual <= bound),
            Operator::AtLeast => numbers().is_some_and(|(actual, bound)| actual >= bound),
            Operator::Below => numbers().is_some_and(|(actual, bound)| actual < bound),
            Operator::Above => numbers().is_some_and(|(actual, bound)| actual > bound),
        }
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
}
