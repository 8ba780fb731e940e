//! Numbers, time spans, sizes and signals, in systemd's spellings.

use crate::text::words::BLANKS;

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
/// The units of size. Each is 1,024 times the one before it.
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
    // Rust would take a second sign.
    if !digits.chars().all(|c| c.is_digit(radix)) {
        return None;
    }
    Some(sign * i128::from_str_radix(digits, radix).ok()?)
}

/// One part of a sum such as `1min 30s`.
struct Term<'a> {
    number: &'a str,
    unit: &'a str,
}

/// Splits a sum into its terms. There is at least one.
fn terms(text: &str) -> Option<Vec<Term<'_>>> {
    let mut terms = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        rest = rest.strip_prefix('+').unwrap_or(rest);
        let (number, after_number) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        if number.is_empty() {
            return None;
        }
        let (unit, after_unit) =
            split_while(after_number.trim_start_matches(BLANKS), char::is_alphabetic);
        terms.push(Term { number, unit });
        rest = after_unit.trim_start_matches(BLANKS);
    }
    (!terms.is_empty()).then_some(terms)
}

/// Splits the text before its first character that is not wanted.
fn split_while(text: &str, is_wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !is_wanted(c)).unwrap_or(text.len()))
}

/// A time span such as `1min 30s`, in seconds.
pub(super) fn seconds(text: &str) -> Option<f64> {
    if text == "infinity" {
        return Some(f64::INFINITY);
    }
    let mut total = 0.0;
    for Term { number, unit } in terms(text)? {
        if number.ends_with('.') {
            return None;
        }
        total += number.parse::<f64>().ok()? * seconds_per(unit)?;
    }
    // systemd counts microseconds in 64 bits.
    (total * 1e6 < u64::MAX as f64).then_some(total)
}

/// The length of a unit of time. A number with no unit is in seconds.
fn seconds_per(unit: &str) -> Option<f64> {
    if unit.is_empty() {
        return Some(SECOND);
    }
    let is_spelt = |spellings: &str| spellings.split(' ').any(|spelling| spelling == unit);
    let (_, length) = TIME_UNITS.iter().find(|(spellings, _)| is_spelt(spellings))?;
    Some(*length)
}

/// A size such as `1G 512M`, in bytes. Its units must get smaller from left to right.
pub(super) fn bytes(text: &str) -> Option<f64> {
    let mut total = 0.0;
    let mut previous_power = SIZE_UNITS.len();
    for Term { number, unit } in terms(text)? {
        let power = match unit {
            "" => 0,
            _ => SIZE_UNITS.iter().position(|known| *known == unit)?,
        };
        if power >= previous_power || number.starts_with('.') {
            return None;
        }
        total += number.parse::<f64>().ok()? * 1024_f64.powi(power as i32);
        previous_power = power;
    }
    (total < u64::MAX as f64).then_some(total)
}

/// A share such as `12.5%`, in percent.
pub(super) fn percent(text: &str) -> Option<f64> {
    // systemd keeps a share to a ten-thousandth, so the smaller signs allow fewer decimals.
    if let Some(number) = text.strip_suffix('%') {
        decimal(number, 2)
    } else if let Some(number) = text.strip_suffix('‰') {
        Some(decimal(number, 1)? * 0.1)
    } else {
        Some(decimal(text.strip_suffix('‱')?, 0)? * 0.01)
    }
}

fn decimal(number: &str, max_decimals: usize) -> Option<f64> {
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if integer(whole)? < 0 || decimals.len() > max_decimals || number.ends_with('.') {
        return None;
    }
    number.parse().ok()
}

/// Whether the text is a signal's number, or its name with or without `SIG`.
pub(super) fn is_signal(text: &str) -> bool {
    const LAST_SIGNAL: i128 = 64;
    const REAL_TIME_SIGNALS: i128 = 30;
    let name = text.strip_prefix("SIG").unwrap_or(text);
    if SIGNALS.split(' ').any(|known| known == name) {
        return true;
    }
    match name.strip_prefix("RTMIN+").or(name.strip_prefix("RTMAX-")) {
        Some(offset) => {
            integer(offset).is_some_and(|offset| (0..=REAL_TIME_SIGNALS).contains(&offset))
        }
        None => integer(text).is_some_and(|number| (1..=LAST_SIGNAL).contains(&number)),
    }
}
