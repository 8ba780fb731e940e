//! `Schedule=` against `systemd-analyze calendar`, for random events around changes of the clocks.

use std::process::Command;
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use fleet_lab::finish;
use fleet_model::{Schedule, WallTime};

const CASES: usize = 1500;
const ITERATIONS: usize = 6;
const HOUR: u64 = 3600;

/// The host's rules of the zones may be older or newer than ours, so only the past is compared.
const END: u64 = 1_704_067_200;

/// Each zone, with the moments at which its clocks went forward and back in 2021.
const ZONES: [(&str, [u64; 2]); 5] = [
    ("UTC", [1_614_556_800, 1_640_995_200]),
    ("Europe/Berlin", [1_616_893_200, 1_635_642_000]),
    ("America/New_York", [1_615_705_200, 1_636_264_800]),
    // These change by half an hour, and at midnight.
    ("Australia/Lord_Howe", [1_633_188_600, 1_617_462_000]),
    ("America/Havana", [1_615_698_000, 1_636_261_200]),
];

/// A field of values from `first` to `last`, in any of its forms.
fn field(rng: &mut Rng, first: u32, last: u32) -> String {
    let low = rng.u32(first..=last - 2);
    let high = rng.u32(low + 1..=last);
    let step = rng.u32(1..=high - low);
    match rng.u8(..8) {
        0..=2 => "*".into(),
        3 => format!("{low:02}"),
        4 => format!("{high},{low}"),
        5 => format!("{low}..{high}"),
        6 => format!("{low}/{step}"),
        _ => format!("{low}..{high}/{step}"),
    }
}

fn event(rng: &mut Rng) -> String {
    let pick = |rng: &mut Rng, words: &[&str]| rng.choice(words).unwrap().to_string();
    if rng.u8(..10) == 0 {
        let words = "minutely hourly daily weekly monthly quarterly semiannually yearly";
        return pick(rng, &Vec::from_iter(words.split(' ')));
    }
    let weekdays = pick(rng, &["", "", "", "", "Sun", "Mon..Fri", "sat,SUNDAY", "Tue-Thu,Sun"]);
    let date = match rng.u8(..8) {
        0 => format!("*-{}-{}", field(rng, 1, 12), field(rng, 1, 31)),
        1 => format!("{}-{}", field(rng, 1, 12), field(rng, 1, 31)),
        2 => format!("*-*~{}", pick(rng, &["01", "03", "07/1", "09/3", "1..5", "2..9/3", "1,20"])),
        3 => format!("{}-*-*", pick(rng, &["21", "2021..2022", "2020/2", "20..22"])),
        _ => String::new(),
    };
    // The clocks change in the small hours.
    let last_hour = if rng.bool() { 4 } else { 23 };
    let time = format!("{}:{}", field(rng, 0, last_hour), field(rng, 0, 59));
    let seconds = if rng.u8(..4) == 0 { format!(":{}", field(rng, 0, 59)) } else { String::new() };
    format!("{weekdays} {date} {time}{seconds}").trim().to_owned()
}

/// The slots that systemd finds, or `None` if it gives up. Some releases loop at a change of clocks.
fn slots_of_systemd(text: &str, base: u64) -> Option<Vec<u64>> {
    let mut command = Command::new("systemd-analyze");
    command.env("TZ", "UTC").args(["calendar", text]);
    command.args([format!("--base-time=@{base}"), format!("--iterations={ITERATIONS}")]);
    let finished = finish(&mut command).unwrap();
    if finished.stderr.contains("Failed to determine next elapse") {
        return None;
    }
    let output = finished.ok().unwrap();
    let lines = output.lines().filter(|line| line.contains("Next elapse") || line.contains("Iter"));
    let times = lines.filter_map(|line| {
        let [.., date, time, "UTC"] = Vec::from_iter(line.split(' '))[..] else { return None };
        let time = humantime::parse_rfc3339(&format!("{date}T{time}Z")).unwrap();
        Some(time.duration_since(UNIX_EPOCH).unwrap().as_secs())
    });
    Some(times.filter(|time| *time < END).collect())
}

fn our_slots(text: &str, base: u64) -> Vec<u64> {
    let schedule = text.parse::<Schedule>().ok();
    let next = |after: &WallTime| schedule.as_ref()?.next_after(*after);
    let slots = std::iter::successors(next(&WallTime::from_seconds(base)), next);
    slots.take(ITERATIONS).map(WallTime::seconds).filter(|time| *time < END).collect()
}

/// Whether the first difference is one of two ways in which systemd disagrees with itself. It may take
/// either instance of a repeated time. And a step that carries over into the next day can make it pass
/// a slot that it finds when it is asked just before.
fn is_quirk_of_systemd(text: &str, ours: &[u64], theirs: &[u64], clocks_go_back: u64) -> bool {
    let Some((&our, &their)) = ours.iter().zip(theirs).find(|(our, their)| our != their) else {
        return false;
    };
    let is_repeated = (clocks_go_back - HOUR..clocks_go_back).contains(&our)
        && [our + HOUR / 2, our + HOUR].contains(&their);
    let is_passed = our < their && slots_of_systemd(text, our - 1).unwrap().first() == Some(&our);
    is_repeated || is_passed
}

#[test]
#[ignore = "needs systemd-analyze: run scripts/test"]
fn slots_are_those_of_systemd_analyze() {
    let seed = std::env::var("CALENDAR_SEED").map_or(1, |text| text.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let mut equal = 0;
    for _ in 0..CASES {
        let (zone, changes) = *rng.choice(&ZONES).unwrap();
        let text = format!("{} {zone}", event(&mut rng));
        // It is never inside a repeated hour, where systemd would give a slot for the second time.
        let lead = *rng.choice(&[5, 300, 3 * HOUR, 100 * HOUR]).unwrap();
        let base = rng.choice(changes).unwrap() - rng.u64(1..=lead);

        let Some(theirs) = slots_of_systemd(&text, base) else { continue };
        let ours = our_slots(&text, base);
        equal += usize::from(ours == theirs);
        assert!(
            ours == theirs || is_quirk_of_systemd(&text, &ours, &theirs, changes[1]),
            "{text} after @{base}: we have {ours:?}, and systemd has {theirs:?}"
        );
    }
    println!("{equal} of {CASES} are equal");
    assert!(equal > CASES * 98 / 100);
}
