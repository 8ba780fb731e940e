//! The kinds of resource, and how an amount of each is written.

use std::fmt;
use std::sync::Arc;

use super::quantity::{Quantity, SIZE_SUFFIXES};

const MILLICORES_PER_CORE: u64 = 1_000;
/// This limit leaves room to add up a machine's reservations without overflow.
const MAX_AMOUNT: u64 = 1 << 56;
const MAX_NAME_CHARS: usize = 64;

/// Something that machines offer and units reserve.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    /// CPU is kept in thousandths of a core.
    Cpu,
    /// Memory is kept in bytes.
    Memory,
    /// Anything else, such as `gpu`, is kept as a count.
    Counter(Arc<str>),
}

/// What is wrong with a `name=amount` term.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TermError {
    #[error("write name=amount, as in memory=512M")]
    NoAmount,
    #[error("a resource's name is 1 to {MAX_NAME_CHARS} letters, digits and _ . -")]
    BadName,
    #[error("write cores, to a thousandth, as in 2, 0.5 or 250m")]
    NotCores,
    #[error("write a size, as in 512M or 1.5G")]
    NotSize,
    #[error("write a whole number, or a size such as 20G")]
    NotCount,
    #[error("it is too large")]
    TooLarge,
    #[error("{0} is given twice")]
    Repeated(Resource),
}

impl Resource {
    pub(super) fn parse(name: &str) -> Result<Self, TermError> {
        if name.eq_ignore_ascii_case("cpu") {
            return Ok(Self::Cpu);
        }
        if name.eq_ignore_ascii_case("memory") {
            return Ok(Self::Memory);
        }
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if !is_plain || !(1..=MAX_NAME_CHARS).contains(&name.len()) {
            return Err(TermError::BadName);
        }
        Ok(Self::Counter(name.into()))
    }

    pub(super) fn parse_amount(&self, text: &str) -> Result<u64, TermError> {
        let quantity = Quantity::split(text);
        let amount = match self {
            Self::Cpu => millicores(&quantity).ok_or(TermError::NotCores)?,
            Self::Memory => size_or_count(&quantity).ok_or(TermError::NotSize)?,
            Self::Counter(_) => size_or_count(&quantity).ok_or(TermError::NotCount)?,
        };
        match u64::try_from(amount) {
            Ok(amount) if amount <= MAX_AMOUNT => Ok(amount),
            _ => Err(TermError::TooLarge),
        }
    }

    /// A measured amount, rounded for people, as in `0.25` cores or `1.5G`.
    pub fn format_rounded(&self, amount: u64) -> String {
        if *self == Self::Cpu {
            return format!("{:.2}", amount as f64 / MILLICORES_PER_CORE as f64);
        }
        let mut sizes = SIZE_SUFFIXES
            .iter()
            .zip(1..)
            .map(|(suffix, power)| (amount as f64 / 1024_f64.powi(power), suffix));
        match sizes.find(|(size, _)| *size < 1000.0) {
            Some((size, suffix)) if size < 10.0 => format!("{size:.1}{suffix}"),
            Some((size, suffix)) => format!("{size:.0}{suffix}"),
            None => amount.to_string(),
        }
    }

    /// The amount as it would be written, exactly.
    pub fn format(&self, amount: u64) -> String {
        match self {
            Self::Cpu => format_cores(amount),
            Self::Memory => format_size(amount, 1 << 10),
            // 2048 of a counted thing is no size, so it is not written as 2K.
            Self::Counter(_) => format_size(amount, 1 << 20),
        }
    }
}

fn millicores(quantity: &Quantity) -> Option<u128> {
    let factor = match quantity.suffix {
        "" => MILLICORES_PER_CORE,
        "m" => 1,
        _ => return None,
    };
    let amount = quantity.fraction()?.times(factor);
    amount.is_whole().then(|| amount.rounded_up())
}

/// A size such as `0.1G` is rounded up to a whole byte, but a plain number must be whole.
fn size_or_count(quantity: &Quantity) -> Option<u128> {
    let factor = quantity.size_factor()?;
    let amount = quantity.fraction()?.times(factor);
    (factor > 1 || amount.is_whole()).then(|| amount.rounded_up())
}

fn format_cores(millicores: u64) -> String {
    let whole = millicores / MILLICORES_PER_CORE;
    let thousandths = millicores % MILLICORES_PER_CORE;
    let cores = format!("{whole}.{thousandths:03}");
    cores.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Uses the largest suffix that divides the amount, unless that stands for less than
/// `least_factor`.
fn format_size(amount: u64, least_factor: u64) -> String {
    for (index, suffix) in SIZE_SUFFIXES.iter().enumerate().rev() {
        let factor = 1 << (10 * (index + 1));
        if amount > 0 && factor >= least_factor && amount.is_multiple_of(factor) {
            return format!("{}{suffix}", amount / factor);
        }
    }
    amount.to_string()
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_powers_of_1024_and_round_up() {
        for (size, bytes) in [
            ("1K", 1024),
            ("1kB", 1024),
            ("1KiB", 1024),
            ("7b", 7),
            (".5K", 512),
            ("2.K", 2048),
            ("0.1K", 103),
        ] {
            assert_eq!(Resource::Memory.parse_amount(size), Ok(bytes), "{size}");
        }
    }

    #[test]
    fn a_measured_amount_is_rounded() {
        let sizes = [0, 1536, 200 << 20, 1023 << 20].map(|it| Resource::Memory.format_rounded(it));
        assert_eq!(sizes, ["0.0K", "1.5K", "200M", "1.0G"]);
        assert_eq!(Resource::Cpu.format_rounded(1254), "1.25");
    }

    #[test]
    fn a_size_that_another_release_could_not_read_is_refused() {
        for size in ["1e3", "1e3K", "1_000", "1 K", "0.01E", "1i", "1iB"] {
            assert_eq!(Resource::Memory.parse_amount(size), Err(TermError::NotSize), "{size}");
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
