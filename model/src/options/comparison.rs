//! The terms of `MachineMetadata=`, such as `az=a`, `cores>=8` or `kernel>=v5.10`.
//!
//! The value in a term that orders is called its bound. A bound is a number, a version, or both.

use std::cmp::Ordering;
use std::fmt;

use crate::machine::metadata::Metadata;
use crate::resources::quantity::parse_number;

/// How a machine's value is compared with a term's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operator {
    Is,
    IsNot,
    AtMost,
    AtLeast,
    Below,
    Above,
}

impl Operator {
    /// Every operator. A longer sign comes before the one that it starts with.
    const ALL: [Self; 6] =
        [Self::IsNot, Self::AtMost, Self::AtLeast, Self::Below, Self::Above, Self::Is];

    fn sign(self) -> &'static str {
        match self {
            Self::Is => "=",
            Self::IsNot => "!=",
            Self::AtMost => "<=",
            Self::AtLeast => ">=",
            Self::Below => "<",
            Self::Above => ">",
        }
    }

    fn at_start_of(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operator| text.starts_with(operator.sign()))
    }

    /// Whether two values in this order satisfy the operator. Values with no order never do.
    fn accepts(self, order: Option<Ordering>) -> bool {
        let Some(order) = order else { return false };
        match self {
            Self::Is => order.is_eq(),
            Self::IsNot => order.is_ne(),
            Self::AtMost => order.is_le(),
            Self::AtLeast => order.is_ge(),
            Self::Below => order.is_lt(),
            Self::Above => order.is_gt(),
        }
    }
}

/// One condition on a machine's metadata.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Comparison {
    pub(crate) key: String,
    pub(crate) operator: Operator,
    pub(crate) value: String,
}

impl Comparison {
    /// Splits a term at its first operator. Returns `None` if it is not key, operator and value.
    pub(crate) fn parse(term: &str) -> Option<Self> {
        let (at, operator) = term
            .char_indices()
            .find_map(|(at, _)| Some((at, Operator::at_start_of(&term[at..])?)))?;
        let key = term[..at].trim();
        let value = term[at + operator.sign().len()..].trim();
        if key.is_empty() || value.is_empty() || value.contains('=') {
            return None;
        }
        Some(Self { key: key.to_owned(), operator, value: value.to_owned() })
    }

    /// Whether the operator is one of `<`, `<=`, `>` and `>=`.
    pub(crate) fn is_ordering(&self) -> bool {
        !matches!(self.operator, Operator::Is | Operator::IsNot)
    }

    /// The bound as a number, unless it is written as a version alone. A `+` marks a number.
    fn number(&self) -> Option<f64> {
        parse_number(self.value.strip_prefix('+').unwrap_or(&self.value))
    }

    /// The bound as a version, unless it is written as a number alone. A `v` marks a version.
    fn version(&self) -> Option<DottedVersion> {
        DottedVersion::parse(&self.value)
    }

    /// Whether the bound is something that values can be ordered against.
    pub(crate) fn has_usable_bound(&self) -> bool {
        self.number().is_some() || self.version().is_some()
    }

    /// Whether the bound, such as `5.9`, is both a decimal and a version.
    pub(crate) fn has_two_readings(&self) -> bool {
        self.is_ordering() && self.number().is_some() && self.version().is_some()
    }

    fn order_as_number(&self, actual: &str) -> Option<Ordering> {
        parse_number(actual)?.partial_cmp(&self.number()?)
    }

    fn order_as_version(&self, actual: &str) -> Option<Ordering> {
        Some(DottedVersion::parse(actual)?.cmp(&self.version()?))
    }

    /// Whether a machine with this metadata satisfies the term.
    ///
    /// A machine without the key differs from every value, and is above or below none. A bound with
    /// two readings counts as a number, so that a unit which is stored stays where it is.
    pub(crate) fn holds_for(&self, metadata: &Metadata) -> bool {
        let Some(actual) = metadata.get(&self.key) else {
            return self.operator == Operator::IsNot;
        };
        match self.operator {
            Operator::Is => *actual == self.value,
            Operator::IsNot => *actual != self.value,
            ordering if self.number().is_some() => ordering.accepts(self.order_as_number(actual)),
            ordering => ordering.accepts(self.order_as_version(actual)),
        }
    }

    /// Whether a machine's value passes under one reading of the bound, and not under the other.
    pub(crate) fn is_ambiguous_for(&self, metadata: &Metadata) -> bool {
        let Some(actual) = metadata.get(&self.key) else { return false };
        if !self.has_two_readings() {
            return false;
        }
        let Some(version_order) = self.order_as_version(actual) else { return false };
        let holds_as_version = self.operator.accepts(Some(version_order));
        let holds_as_number = self.operator.accepts(self.order_as_number(actual));
        holds_as_version != holds_as_number
    }

    /// Advice on how to say which reading of the bound is meant.
    pub(crate) fn how_to_disambiguate(&self) -> String {
        let Self { key, operator, value } = self;
        let sign = operator.sign();
        format!(
            "write {key}{sign}v{value} to compare versions, or {key}{sign}+{value} to compare numbers"
        )
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key, self.operator.sign(), self.value)
    }
}

/// Whole numbers with dots between them. Zeros at the end are left out, as 5.10 is 5.10.0.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DottedVersion(Vec<u64>);

impl DottedVersion {
    /// What follows the numbers, as in `6.1.0-18-amd64`, does not count.
    fn parse(text: &str) -> Option<Self> {
        let unmarked = text.strip_prefix('v').unwrap_or(text);
        let numbers = unmarked.split(['-', '+', '~', '_']).next()?;
        let mut parts = Vec::new();
        for part in numbers.split('.') {
            parts.push(part.parse().ok()?);
        }
        while parts.last() == Some(&0) {
            parts.pop();
        }
        Some(Self(parts))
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
            let term = Comparison::parse(term).unwrap();
            let metadata = Metadata::from([("k".into(), actual.into())]);
            assert_eq!(term.holds_for(&metadata), holds, "{term} for {actual}");
            assert_eq!(term.is_ambiguous_for(&metadata), is_ambiguous, "{term} for {actual}");
        }
    }
}
