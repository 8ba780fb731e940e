//! Numbers that may have a suffix, such as `1.5G` or `250m`.

/// The suffixes of sizes. Each is 1,024 times the one before it.
pub(super) const SIZE_SUFFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// `K`, `Ki`, `KB` and `KiB` all mean 1,024, as `K` does to systemd.
const BINARY_SIZES: parse_size::Config = parse_size::Config::new().with_binary();

/// A number and its suffix, as they are written.
pub(super) struct Quantity<'a> {
    pub number: &'a str,
    pub suffix: &'a str,
}

impl<'a> Quantity<'a> {
    pub fn split(text: &'a str) -> Self {
        let suffix_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = text.split_at(suffix_start.unwrap_or(text.len()));
        Self { number, suffix }
    }

    /// What the suffix multiplies the number by, if it is that of a size.
    ///
    /// parse-size is asked only about the suffix. It would round `0.1G` down where stored units
    /// have it rounded up, and it refuses `.5G`.
    pub fn size_factor(&self) -> Option<u64> {
        if matches!(self.suffix, "" | "B" | "b") {
            return Some(1);
        }
        // parse-size also takes exponents, blanks and exbibytes, which other releases refuse.
        let letter = self.suffix.chars().next()?.to_ascii_uppercase();
        if !SIZE_SUFFIXES.contains(&letter) {
            return None;
        }
        BINARY_SIZES.parse_size(format!("1{}", self.suffix)).ok()
    }

    /// The number as an exact fraction, so that 0.1 + 0.2 fits 0.3.
    pub fn fraction(&self) -> Option<Fraction> {
        let (whole, decimals) = self.number.split_once('.').unwrap_or((self.number, ""));
        let decimal_places = u32::try_from(decimals.len()).ok()?;
        Some(Fraction {
            numerator: format!("{whole}{decimals}").parse().ok()?,
            denominator: 10_u128.checked_pow(decimal_places)?,
        })
    }
}

/// A decimal number. Its denominator is a power of ten.
pub(super) struct Fraction {
    numerator: u128,
    denominator: u128,
}

impl Fraction {
    pub fn times(self, factor: u64) -> Self {
        Self { numerator: self.numerator.saturating_mul(factor.into()), ..self }
    }

    pub fn is_whole(&self) -> bool {
        self.numerator.is_multiple_of(self.denominator)
    }

    pub fn rounded_up(&self) -> u128 {
        self.numerator.div_ceil(self.denominator)
    }
}

/// Reads a signed decimal, perhaps with a size's suffix, for comparing metadata.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let quantity = Quantity::split(text.strip_prefix('-').unwrap_or(text));
    let number: f64 = quantity.number.parse().ok()?;
    Some(sign * number * quantity.size_factor()? as f64)
}
