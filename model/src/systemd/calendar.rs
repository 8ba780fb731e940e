//! The syntax of `OnCalendar=`, as in `Mon..Fri *-*-01 02:30 Europe/Berlin`.

use std::ops::RangeInclusive;

/// The words that stand for a whole event. systemd takes the misspelt `anually` too.
const SHORTHANDS: &str = "minutely hourly daily weekly monthly quarterly yearly annually anually \
    semiannually semi-annually biannually bi-annually";
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Whether the text is a calendar event: weekdays, a date and a time, of which any may be left out.
pub(super) fn is_calendar(text: &str) -> bool {
    let mut words: Vec<_> = text.split_whitespace().collect();
    if words.len() > 1 {
        words.pop_if(|word| is_time_zone(word));
    }
    let after_weekdays = match words.as_slice() {
        [] => return false,
        [word] if is_shorthand(word) => return true,
        [first, rest @ ..] if is_weekdays(first) => rest,
        all => all,
    };
    match after_weekdays {
        [] => true,
        [word] => is_timestamp(word) || is_date(word) || is_time(word),
        [date, time] => is_date(date) && is_time(time),
        _ => false,
    }
}

fn is_shorthand(word: &str) -> bool {
    SHORTHANDS.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// A timestamp is `@` and the seconds since 1970.
fn is_timestamp(word: &str) -> bool {
    word.strip_prefix('@').and_then(number).is_some()
}

/// Which zones exist is up to the host, so this goes by the look of the word.
fn is_time_zone(word: &str) -> bool {
    if word.eq_ignore_ascii_case("UTC") {
        return true;
    }
    let is_capitalised = word.starts_with(|c: char| c.is_ascii_uppercase());
    is_capitalised && !is_weekdays(word) && !matches!(word, "AM" | "PM")
}

/// Weekdays are a list of days and ranges, such as `Mon,Wed..Fri`. A comma may end it.
fn is_weekdays(word: &str) -> bool {
    let list = word.strip_suffix(',').unwrap_or(word);
    list.split(',').all(|days| {
        let range = days.split_once("..").or(days.split_once('-'));
        let (first, last) = range.unwrap_or((days, days));
        match (weekday(first), weekday(last)) {
            (Some(first), Some(last)) => first <= last,
            _ => false,
        }
    })
}

/// A day's place in the week, given its name or the first three letters of that.
fn weekday(name: &str) -> Option<usize> {
    WEEKDAYS
        .iter()
        .position(|day| day.eq_ignore_ascii_case(name) || day[..3].eq_ignore_ascii_case(name))
}

fn is_date(word: &str) -> bool {
    let Some((year_and_month, day)) = word.rsplit_once(['-', '~']) else { return false };
    // A `~` counts the day from the end of the month, of which only 28 days are certain.
    let counts_from_end = word[year_and_month.len()..].starts_with('~');
    let last_day = if counts_from_end { 28 } else { 31 };
    let (year, month) = year_and_month.split_once('-').unwrap_or(("*", year_and_month));
    let is_year = is_field(year, 1970..=2199) || is_field(year, 0..=99);
    is_year && is_field(month, 1..=12) && is_field(day, 1..=last_day)
}

fn is_time(word: &str) -> bool {
    let mut fields = word.split(':');
    let Some(hour) = fields.next() else { return false };
    let Some(minute) = fields.next() else { return false };
    let second = fields.next().unwrap_or("0");
    fields.next().is_none()
        && is_field(hour, 0..=23)
        && is_field(minute, 0..=59)
        && is_field(&whole_seconds(second), 0..=59)
}

/// The field of seconds without its fractions. A step of less than a second becomes 1.
fn whole_seconds(field: &str) -> String {
    // A range's `..` is written as `-` meanwhile, so that every dot that is left starts a fraction.
    let field = field.replace("..", "-").replace("/0.", "/1.");
    let mut whole = String::new();
    for piece in field.split_inclusive([',', '-', '/']) {
        let (digits, after_dot) = piece.split_once('.').unwrap_or((piece, ""));
        let separator = after_dot.trim_start_matches(|c: char| c.is_ascii_digit());
        whole.push_str(digits);
        whole.push_str(separator);
    }
    whole.replace('-', "..")
}

/// A field is `*`, or a list of values and ranges, each of which may have a step: `1,10..20/5`.
fn is_field(field: &str, allowed: RangeInclusive<u64>) -> bool {
    field == "*" || field.split(',').all(|item| is_list_item(item, &allowed))
}

fn is_list_item(item: &str, allowed: &RangeInclusive<u64>) -> bool {
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let (first, last) = range.split_once("..").unwrap_or((range, range));
    let Some(first) = number(first) else { return false };
    let Some(last) = number(last) else { return false };
    let Some(step) = number(step) else { return false };
    let is_valid_range = allowed.contains(&first) && allowed.contains(&last) && first <= last;
    is_valid_range && (1..=*allowed.end()).contains(&step)
}

/// Reads digits alone. Rust would also take a `+` before them.
fn number(text: &str) -> Option<u64> {
    if text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}
