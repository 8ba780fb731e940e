//! Numbers, time spans, sizes and signals, in systemd's spellings.

use crate::unit_file::BLANKS;

const SECOND: f64 = 1.0;
const DAY: f64 = 86_400.0;
/// The spellings of each unit of time, and its length in seconds.
const TIME_UNITS: [(&str, f64); 9] = [
    ("usec us µs μs", 1e-6),
    ("msec ms", 1e-3),
    ("seconds second sec s", SECOND),
    ("minutes minute min m", 60.0),
    ("hours hour hr h", 3_600.0),
    ("days day d", DAY),
    ("weeks week w", 7.0 * DAY),
    ("months month M", 30.44 * DAY),
    ("years year y", 365.25 * DAY),
];
/// Each is 1,024 times the one before it.
const SIZE_UNITS: [&str; 7] = ["B", "K", "M", "G", "T", "P", "E"];
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS RTMIN RTMAX";

/// A whole number. As in C, `0x` makes it hexadecimal and a leading 0 makes it octal.
pub(super) fn integer(text: &str) -> Option<i128> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let digits = Some(digits).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
    Some(sign * i128::from_str_radix(digits, radix).ok()?)
}

/// One part of a sum such as `1min 30s`.
struct Term<'a> {
    number: &'a str,
    unit: &'a str,
}

fn terms(text: &str) -> Option<Vec<Term<'_>>> {
    let mut terms = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        rest = rest.strip_prefix('+').unwrap_or(rest);
        let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &rest[..rest.len() - after_number.len()];
        let after_number = after_number.trim_start_matches(BLANKS);
        let after_unit = after_number.trim_start_matches(char::is_alphabetic);
        if number.is_empty() {
            return None;
        }
        terms.push(Term { number, unit: &after_number[..after_number.len() - after_unit.len()] });
        rest = after_unit.trim_start_matches(BLANKS);
    }
    (!terms.is_empty()).then_some(terms)
}

/// A time span such as `1min 30s`, in seconds.
pub(super) fn seconds(text: &str) -> Option<f64> {
    if text == "infinity" {
        return Some(f64::INFINITY);
    }
    let length = |unit: &str| {
        let is_spelt = |spellings: &str| spellings.split(' ').any(|spelling| spelling == unit);
        let known = TIME_UNITS.iter().find(|(spellings, _)| is_spelt(spellings));
        known.map(|(_, length)| *length).or(unit.is_empty().then_some(SECOND))
    };
    let value = |Term { number, unit }: Term| {
        let number: f64 = number.parse().ok().filter(|_| !number.ends_with('.'))?;
        Some(number * length(unit)?)
    };
    let total: f64 = terms(text)?.into_iter().map(value).sum::<Option<_>>()?;
    // systemd counts microseconds in 64 bits.
    (total * 1e6 < u64::MAX as f64).then_some(total)
}

/// A size such as `1G 512M`, in bytes. Its units must get smaller from left to right.
pub(super) fn bytes(text: &str) -> Option<f64> {
    let mut total = 0.0;
    let mut previous_power = SIZE_UNITS.len();
    for Term { number, unit } in terms(text)? {
        let power = SIZE_UNITS.iter().position(|known| *known == unit);
        let power =
            power.or(unit.is_empty().then_some(0)).filter(|&power| power < previous_power)?;
        let number: f64 = number.parse().ok().filter(|_| !number.starts_with('.'))?;
        total += number * 1024_f64.powi(power as i32);
        previous_power = power;
    }
    (total < u64::MAX as f64).then_some(total)
}

/// A share such as `12.5%`, in percent.
pub(super) fn percent(text: &str) -> Option<f64> {
    let signs = [('%', 2, 1.0), ('‰', 1, 0.1), ('‱', 0, 0.01)];
    signs.into_iter().find_map(|(sign, most_decimals, scale)| {
        let number = text.strip_suffix(sign)?;
        let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
        let is_plain = integer(whole).is_some_and(|whole| whole >= 0)
            && decimals.len() <= most_decimals
            && !number.ends_with('.');
        Some(number.parse::<f64>().ok().filter(|_| is_plain)? * scale)
    })
}

pub(super) fn is_signal(text: &str) -> bool {
    const LAST_SIGNAL: i128 = 64;
    const REAL_TIME_SIGNALS: i128 = 30;
    let name = text.strip_prefix("SIG").unwrap_or(text);
    let offset = name.strip_prefix("RTMIN+").or(name.strip_prefix("RTMAX-")).and_then(integer);
    SIGNALS.split(' ').any(|known| known == name)
        || offset.is_some_and(|offset| (0..=REAL_TIME_SIGNALS).contains(&offset))
        || integer(text).is_some_and(|number| (1..=LAST_SIGNAL).contains(&number))
}
