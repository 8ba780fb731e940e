//! The syntax of `OnCalendar=`, as in `Mon..Fri *-*-01 02:30 Europe/Berlin`.

use std::ops::RangeInclusive;

const SHORTHANDS: &str = "minutely hourly daily weekly monthly quarterly yearly annually anually \
    semiannually semi-annually biannually bi-annually";
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub(super) fn is_calendar(text: &str) -> bool {
    let mut words: Vec<_> = text.split_whitespace().collect();
    if words.len() > 1 {
        words.pop_if(|word| is_time_zone(word));
    }
    if let [word] = words[..]
        && SHORTHANDS.split(' ').any(|known| known.eq_ignore_ascii_case(word))
    {
        return true;
    }
    let mut words = words.into_iter().peekable();
    let weekdays = words.next_if(|word| is_weekdays(word));
    let timestamp = words.next_if(|word| word.strip_prefix('@').and_then(number).is_some());
    let date = words.next_if(|word| timestamp.is_none() && is_date(word));
    let time = words.next_if(|word| timestamp.is_none() && is_time(word));
    words.next().is_none() && weekdays.or(timestamp).or(date).or(time).is_some()
}

/// Which zones exist is up to the host, so this goes by the look of the word.
fn is_time_zone(word: &str) -> bool {
    let is_capitalised = word.starts_with(|c: char| c.is_ascii_uppercase());
    word.eq_ignore_ascii_case("UTC")
        || (is_capitalised && !is_weekdays(word) && !matches!(word, "AM" | "PM"))
}

fn is_weekdays(word: &str) -> bool {
    let day = |name: &str| {
        let is_named = |day: &&str| [*day, &day[..3]].iter().any(|d| d.eq_ignore_ascii_case(name));
        WEEKDAYS.iter().position(is_named)
    };
    word.strip_suffix(',').unwrap_or(word).split(',').all(|days| {
        let (first, last) = days.split_once("..").or(days.split_once('-')).unwrap_or((days, days));
        day(first).zip(day(last)).is_some_and(|(first, last)| first <= last)
    })
}

fn is_date(word: &str) -> bool {
    // A `~` counts the day from the end of the month, of which only 28 days are certain.
    let Some((rest, day)) = word.rsplit_once(['-', '~']) else { return false };
    let last_day = if word[rest.len()..].starts_with('~') { 28 } else { 31 };
    let (year, month) = rest.split_once('-').unwrap_or(("*", rest));
    let is_year = is_field(year, 1970..=2199) || is_field(year, 0..=99);
    is_year && is_field(month, 1..=12) && is_field(day, 1..=last_day)
}

fn is_time(word: &str) -> bool {
    let (hour, minute, second) = match word.split(':').collect::<Vec<_>>()[..] {
        [hour, minute] => (hour, minute, "0"),
        [hour, minute, second] => (hour, minute, second),
        _ => return false,
    };
    is_field(hour, 0..=23) && is_field(minute, 0..=59) && is_field(&whole_seconds(second), 0..=59)
}

/// The field of seconds without its fractions. A step of less than a second becomes 1.
fn whole_seconds(field: &str) -> String {
    let mut whole = String::new();
    for piece in field.replace("..", "-").replace("/0.", "/1.").split_inclusive([',', '-', '/']) {
        let (digits, fraction) = piece.split_once('.').unwrap_or((piece, ""));
        whole.push_str(digits);
        whole.push_str(fraction.trim_start_matches(|c: char| c.is_ascii_digit()));
    }
    whole.replace('-', "..")
}

/// A field is `*`, or a list of values and ranges, each of which may have a step: `1,10..20/5`.
fn is_field(field: &str, allowed: RangeInclusive<u64>) -> bool {
    let is_item = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let [first, last] = [first, last].map(|end| number(end).filter(|n| allowed.contains(n)));
        let is_step = |step| number(step).is_some_and(|step| (1..=*allowed.end()).contains(&step));
        first.zip(last).is_some_and(|(first, last)| first <= last) && step.is_none_or(is_step)
    };
    field == "*" || field.split(',').all(is_item)
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
