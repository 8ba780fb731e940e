//! Reads the value of `--since`, in the forms that users of journalctl and kubectl type.

use fleet_model::WallTime;
use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

pub(super) fn parse_since(text: &str) -> Result<WallTime, &'static str> {
    let time = moment(text.trim(), &ZonedDateTime::now());
    let time =
        time.ok_or(r#"write 10m, "2h ago", today, yesterday, 14:30 or "2026-03-01 14:30""#)?;
    Ok(WallTime(time.as_microsecond().try_into().unwrap_or(0)))
}

/// A time with no offset is in the zone of `now`.
fn moment(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Ok(exact) = text.parse() {
        return Some(exact);
    }
    let local = if let Ok(span) = text.trim_start_matches('-').parse::<Span>() {
        now.checked_sub(span.abs())
    } else if let Ok(date_and_time) = text.parse::<DateTime>() {
        date_and_time.to_zoned_datetime(now.time_zone().clone())
    } else {
        match text {
            "now" => Ok(now.clone()),
            "today" => now.start_of_day(),
            "yesterday" => now.yesterday().and_then(|day| day.start_of_day()),
            // A bare number could be taken for an hour.
            _ if text.contains(':') => {
                text.parse::<Time>().and_then(|it| now.with().time(it).build())
            }
            _ => return None,
        }
    };
    local.ok().map(|time| time.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_in_the_users_zone() {
        let now = "2026-03-02T12:00[Europe/Berlin]".parse().unwrap();
        for (text, expected) in [
            ("10m", "2026-03-02T10:50:00Z"),
            ("-1h", "2026-03-02T10:00:00Z"),
            ("2 days ago", "2026-02-28T11:00:00Z"),
            ("yesterday", "2026-02-28T23:00:00Z"),
            ("09:30", "2026-03-02T08:30:00Z"),
            ("2026-03-01", "2026-02-28T23:00:00Z"),
            ("2026-03-01 14:30", "2026-03-01T13:30:00Z"),
            ("2026-03-01T14:30:00Z", "2026-03-01T14:30:00Z"),
        ] {
            assert_eq!(moment(text, &now).unwrap().to_string(), expected, "{text}");
        }
        assert_eq!(["10", "soon", ""].map(|text| moment(text, &now)), [None; 3]);
    }
}
