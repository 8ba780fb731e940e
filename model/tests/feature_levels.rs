//! Which feature a unit needs, and that a machine without it does not get the unit.
#![cfg(test)]

use fleet_model::{
    Feature, FeatureLevel, Machine, Obstacle, Presence, Reading, UnitSpec, check_as,
};

/// To systemd the last line is an option. To fleetd 2.0 it was part of the comment.
const TWO_MEANINGS: &str = "# note \\\nUser=nobody";

/// A service with these further lines, which begin in its `[Service]` section.
fn spec_as(lines: &str, reading: Reading) -> UnitSpec {
    let text = format!("[Service]\nExecStart=/bin/true\n{lines}\n");
    check_as(&"web.service".parse().unwrap(), &text, reading).accept(&text).unwrap()
}

fn spec(lines: &str) -> UnitSpec {
    spec_as(lines, Reading::Systemd)
}

fn newest_feature(lines: &str) -> Option<Feature> {
    spec(lines).placement.newest_feature
}

fn machine(feature_level: FeatureLevel) -> Machine {
    let presence = Presence { feature_level, ..Presence::default() };
    Machine::new("m1".parse().unwrap(), &presence, None)
}

#[test]
fn the_first_releases_options_need_no_feature() {
    assert_eq!(newest_feature(""), None);
    assert_eq!(newest_feature("[X-Fleet]\nConflicts=db*\nOnMachineLoss=wait"), None);
}

#[test]
fn a_newer_option_needs_its_feature_whatever_its_value() {
    assert_eq!(newest_feature("[X-Fleet]\nStateful=true"), Some(Feature::Stateful));
    assert_eq!(newest_feature("[X-Fleet]\nStateful=false"), Some(Feature::Stateful));
    assert_eq!(newest_feature("[X-Fleet]\nOverlap=false"), Some(Feature::Overlap));
}

#[test]
fn an_option_that_has_been_reset_still_needs_its_feature() {
    assert_eq!(newest_feature("[X-Fleet]\nOverlap=true\nOverlap="), Some(Feature::Overlap));
}

#[test]
fn of_several_features_the_newest_counts() {
    assert_eq!(newest_feature("[X-Fleet]\nOverlap=no\nStateful=yes"), Some(Feature::Overlap));
    let lines = format!("{TWO_MEANINGS}\n[X-Fleet]\nStateful=yes");
    assert_eq!(newest_feature(&lines), Some(Feature::Stateful));
}

#[test]
fn a_text_with_two_meanings_needs_a_feature_only_if_it_is_read_anew() {
    assert_eq!(newest_feature(TWO_MEANINGS), Some(Feature::SystemdReading));
    assert_eq!(spec_as(TWO_MEANINGS, Reading::Legacy).placement.newest_feature, None);
}

#[test]
fn a_unit_with_a_newer_option_suits_only_a_machine_that_has_the_feature() {
    for (option, feature) in [("Stateful", Feature::Stateful), ("Overlap", Feature::Overlap)] {
        let unit = spec(&format!("[X-Fleet]\n{option}=true"));
        assert_eq!(machine(FeatureLevel::CURRENT).suits(&unit), Ok(()));

        let obstacle = machine(FeatureLevel::FIRST).suits(&unit).unwrap_err();
        assert_eq!(obstacle, Obstacle::LacksFeature(feature));
        let message = format!("the machine's fleetd is too old for {option}=; upgrade it");
        assert_eq!(obstacle.to_string(), message);
    }
}

#[test]
fn a_machine_of_the_first_release_suits_a_plain_unit() {
    assert_eq!(machine(FeatureLevel::FIRST).suits(&spec("")), Ok(()));
}

#[test]
fn a_state_directory_makes_a_unit_stateful_and_needs_no_feature() {
    let unit = spec("StateDirectory=web");
    assert!(unit.is_stateful());
    assert_eq!(machine(FeatureLevel::FIRST).suits(&unit), Ok(()));
}
