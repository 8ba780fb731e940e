//! Calendar events, as in `Mon..Fri *-*-01 02:30 Europe/Berlin`: their syntax, and the times on a
//! wall clock that they match. `OnCalendar=` and `Schedule=` both take them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime, Time};

/// The words that stand for a whole event. systemd takes the misspelt `anually` too.
const SHORTHANDS: [(&str, &str); 8] = [
    ("minutely", "*:*"),
    ("hourly", "*:00"),
    ("daily", "00:00"),
    ("weekly", "Mon"),
    ("monthly", "*-01"),
    ("quarterly", "01,04,07,10-01"),
    ("semiannually semi-annually biannually bi-annually", "01,07-01"),
    ("yearly annually anually", "01-01"),
];

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

const YEARS: RangeInclusive<i16> = 1970..=2199;

/// The values that one field matches.
type Values = BTreeSet<i16>;

/// An event, with the name of its time zone if it has one.
pub(crate) struct CalendarEvent<'a> {
    pub times: Times,
    pub zone: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Times {
    /// One moment, in seconds since 1970.
    At(u64),
    Matching(Box<Pattern>),
}

/// A set of times on a wall clock, in whole seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    /// Monday is 0.
    weekdays: Values,
    years: Values,
    months: Values,
    days: Values,
    /// After a `~`, day 1 is the last of its month.
    counts_days_from_end: bool,
    hours: Values,
    minutes: Values,
    seconds: Values,
}

/// The values that a field may have, and the way in which a step without an end runs through them.
struct Field {
    allowed: RangeInclusive<i16>,
    steps_down: bool,
}

pub(super) fn is_calendar(text: &str) -> bool {
    CalendarEvent::parse(text).is_some()
}

impl<'a> CalendarEvent<'a> {
    /// Reads weekdays, a date and a time, of which any may be left out, and then a zone.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        let zone = if words.len() > 1 { words.pop_if(|word| is_time_zone(word)) } else { None };
        if let [word] = words[..]
            && let Some(meaning) = shorthand(word)
        {
            words = vec![meaning];
        }
        if words.is_empty() {
            return None;
        }

        let named_weekdays = weekdays(words[0]);
        let (date, time) = match words[usize::from(named_weekdays.is_some())..] {
            [] => ("*-*", "00:00"),
            [word] if word.starts_with('@') => {
                return Some(Self { times: Times::At(number(&word[1..])?), zone });
            }
            [time] if time.contains(':') => ("*-*", time),
            [date] => (date, "00:00"),
            [date, time] => (date, time),
            _ => return None,
        };
        let weekdays = named_weekdays.unwrap_or_else(|| (0..7).collect());
        let pattern = Pattern::parse(weekdays, date, time)?;
        Some(Self { times: Times::Matching(pattern.into()), zone })
    }
}

impl Pattern {
    fn parse(weekdays: Values, date: &str, time: &str) -> Option<Self> {
        let (year_and_month, day) = date.rsplit_once(['-', '~'])?;
        let (year, month) = year_and_month.split_once('-').unwrap_or(("*", year_and_month));
        // Of the days that are counted from a month's end, only 28 are certain.
        let counts_days_from_end = date[year_and_month.len()..].starts_with('~') && day != "*";
        let last_day = if counts_days_from_end { 28 } else { 31 };

        let (hour, rest) = time.split_once(':')?;
        let (minute, second) = rest.split_once(':').unwrap_or((rest, "0"));
        Some(Self {
            weekdays,
            years: Field::of(YEARS).parse(&with_whole_years(year))?,
            months: Field::of(1..=12).parse(month)?,
            days: Field { allowed: 1..=last_day, steps_down: counts_days_from_end }.parse(day)?,
            counts_days_from_end,
            hours: Field::of(0..=23).parse(hour)?,
            minutes: Field::of(0..=59).parse(minute)?,
            seconds: Field::of(0..=59).parse(&whole_seconds(second))?,
        })
    }

    /// The first time that matches, and is later than `after`.
    pub fn next_after(&self, after: DateTime) -> Option<DateTime> {
        let mut date = after.date();
        if self.matches(date)
            && let Some(time) = self.first_time_after(Some(after.time()))
        {
            return Some(date.to_datetime(time));
        }
        while date.year() <= *self.years.last()? {
            date = date.tomorrow().ok()?;
            if self.matches(date) {
                return Some(date.to_datetime(self.first_time_after(None)?));
            }
        }
        None
    }

    fn matches(&self, date: Date) -> bool {
        let from_end = date.days_in_month() - date.day() + 1;
        let day = if self.counts_days_from_end { from_end } else { date.day() };
        self.years.contains(&date.year())
            && self.months.contains(&date.month().into())
            && self.days.contains(&day.into())
            && self.weekdays.contains(&date.weekday().to_monday_zero_offset().into())
    }

    fn first_time_after(&self, after: Option<Time>) -> Option<Time> {
        let after = after.map(|it| [it.hour(), it.minute(), it.second()].map(i16::from));
        let after = after.unwrap_or([-1; 3]);
        for &hour in self.hours.range(after[0]..) {
            for &minute in &self.minutes {
                let is_later = |second: &&i16| [hour, minute, **second] > after;
                if let Some(&second) = self.seconds.iter().find(is_later) {
                    return Time::new(hour as i8, minute as i8, second as i8, 0).ok();
                }
            }
        }
        None
    }
}

impl Field {
    fn of(allowed: RangeInclusive<i16>) -> Self {
        Self { allowed, steps_down: false }
    }

    /// A field is `*`, or a list of values and ranges, each of which may have a step: `1,10..20/5`.
    fn parse(&self, text: &str) -> Option<Values> {
        if text == "*" {
            return Some(self.allowed.clone().collect());
        }
        let mut values = Values::new();
        for item in text.split(',') {
            values.extend(self.parse_item(item)?);
        }
        Some(values)
    }

    fn parse_item(&self, item: &str) -> Option<Vec<i16>> {
        let value = |text| number(text).filter(|value| self.allowed.contains(value));
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(number::<i16>(step)?)),
            None => (item, None),
        };
        if step.is_some_and(|step| !(1..=*self.allowed.end()).contains(&step)) {
            return None;
        }
        let stride = step.unwrap_or(1) as usize;

        if let Some((first, last)) = range.split_once("..") {
            let range = value(first)?..=value(last)?;
            return (!range.is_empty()).then(|| range.step_by(stride).collect());
        }
        let first = value(range)?;
        Some(match step {
            None => vec![first],
            Some(_) if self.steps_down => {
                (*self.allowed.start()..=first).rev().step_by(stride).collect()
            }
            Some(_) => (first..=*self.allowed.end()).step_by(stride).collect(),
        })
    }
}

fn shorthand(word: &str) -> Option<&'static str> {
    let has_word = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(word));
    SHORTHANDS.iter().find(|(names, _)| has_word(names)).map(|(_, meaning)| *meaning)
}

/// Which zones exist is up to the host, so this goes by the look of the word.
fn is_time_zone(word: &str) -> bool {
    if word.eq_ignore_ascii_case("UTC") {
        return true;
    }
    let is_capitalised = word.starts_with(|c: char| c.is_ascii_uppercase());
    is_capitalised && weekdays(word).is_none() && !matches!(word, "AM" | "PM")
}

/// Weekdays are a list of days and ranges, such as `Mon,Wed..Fri`. A comma may end it.
fn weekdays(word: &str) -> Option<Values> {
    let mut values = Values::new();
    for days in word.strip_suffix(',').unwrap_or(word).split(',') {
        let range = days.split_once("..").or(days.split_once('-'));
        let (first, last) = range.unwrap_or((days, days));
        let range = weekday(first)?..=weekday(last)?;
        if range.is_empty() {
            return None;
        }
        values.extend(range);
    }
    Some(values)
}

/// A day's place in the week, given its name or the first three letters of that.
fn weekday(name: &str) -> Option<i16> {
    let is_named =
        |day: &str| day.eq_ignore_ascii_case(name) || day[..3].eq_ignore_ascii_case(name);
    (0..).zip(WEEKDAYS).find(|(_, day)| is_named(day)).map(|(place, _)| place)
}

/// The field of years, with those of two digits written out: 70 is 1970, and 69 is 2069.
fn with_whole_years(field: &str) -> String {
    let whole_year = |year: &str| match number::<i16>(year) {
        Some(short @ 0..70) => (2000 + short).to_string(),
        Some(short @ 70..100) => (1900 + short).to_string(),
        _ => year.to_owned(),
    };
    let whole_item = |item: &str| {
        let (range, step) = item.split_at(item.find('/').unwrap_or(item.len()));
        Vec::from_iter(range.split("..").map(whole_year)).join("..") + step
    };
    Vec::from_iter(field.split(',').map(whole_item)).join(",")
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

/// Reads digits alone. Rust would also take a sign before them.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    if text.starts_with(['+', '-']) {
        return None;
    }
    text.parse().ok()
}
