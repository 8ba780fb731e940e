//! What `[X-Fleet]` options mean, and which texts are refused.
#![cfg(test)]

use std::sync::Arc;

use fleet_model::{
    Checked, Feature, HealthCheck, MAX_FILE_BYTES, Problem, Reading, UnitSpec, check, check_as,
};

const SERVICE: &str = "[Service]\nExecStart=/bin/true\n";

fn checked(name: &str, text: &str) -> Checked {
    check(&name.parse().unwrap(), text)
}

/// A service with these `[X-Fleet]` lines, which must draw no warning.
fn spec(name: &str, options: &str) -> UnitSpec {
    let checked = checked(name, &format!("{SERVICE}[X-Fleet]\n{options}\n"));
    assert_eq!(checked.problems, []);
    checked.spec.unwrap()
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let checked = checked("web@1.service", text);
    let messages: Vec<_> = checked.problems.iter().map(|problem| problem.describe(text)).collect();
    assert!(checked.spec.is_none(), "accepted, with {messages:?}");
    assert!(messages.iter().any(|message| message.contains(expected)), "{messages:?}");
}

#[test]
fn deprecated_spellings_mean_the_same() {
    let old = "X-ConditionMachineBootID=abcd1234\nX-ConditionMachineOf=db@%i.service\n\
               X-ConditionMachineMetadata=az=a\nX-Conflicts=%p@*";
    let new = "MachineID=abcd1234\nMachineOf=db@1.service\nMachineMetadata=az=a\nConflicts=web@*";
    assert_eq!(spec("web@1.service", old).placement, spec("web@1.service", new).placement);
}

#[test]
fn metadata_is_any_value_of_every_key() {
    let options = "MachineMetadata=az=a 'az=b'\nMachineMetadata = rack = row %i";
    let metadata = spec("web@1.service", options).placement.metadata.clone();
    assert_eq!(format!("{metadata:?}"), r#"{"az": {"a", "b"}, "rack": {"row 1"}}"#);
}

#[test]
fn the_last_global_counts() {
    assert!(spec("a.service", "Global=no\nGlobal=YES").placement.global);
    assert!(!spec("a.service", "Global=t\nGlobal=0").placement.global);
}

#[test]
fn conflicts_bind_both_ways_but_not_a_unit_against_itself() {
    let web = spec("web.service", "Conflicts=\"x* *b.service\"");
    let db = spec("db.service", "");
    assert!(web.conflicts_with(&db));
    assert!(db.conflicts_with(&web));
    assert!(!web.conflicts_with(&web));
}

#[test]
fn a_template_is_judged_as_an_instance() {
    let template = spec("web@.service", "MachineMetadata=az=%i\nMachineOf=db@%i.service");
    assert_eq!(template.name.as_str(), "web@.service");
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    for (options, expected) in [
        ("Global=true\nMachineID=abc", "line 5: Global cannot be used with MachineID"),
        ("Global=true\nMachineOf=db.service", "Global cannot be used with MachineOf"),
        ("Global=true\nReplaces=db.service", "Global cannot be used with Replaces"),
        ("Global=true\nOnMachineLoss=fence", "Global cannot be used with OnMachineLoss"),
        ("OnMachineLoss=fense", "write reschedule, fence or wait"),
        ("Yield=true", "Yield cannot be used without Global"),
        ("MachineOf=db@%i.service\nConflicts=db@*", "contradicts Conflicts=db@*"),
        ("MachineOf=db.service\nReplaces=db*", "contradicts Replaces=db*"),
        ("MachineOf=db", "must end in a unit type"),
        ("MachineOf=db@.service", "is a template"),
        ("MachineMetadata=az", "`az` is not a metadata term"),
        ("MachineMetadata=az=", "not a metadata term"),
        ("MachineMetadata=az=a,role=web", "not a metadata term"),
        ("MachineMetadata=az=a # east", "a comment cannot follow a value"),
        ("MachineMetadata=\"az=a", "a quote is left open"),
        ("Conflicts=web@[1", "a `[` is not closed"),
        ("Conflicts=a.service,b.service", "no unit name holds `,`"),
        ("MachineMetadata=az>a", "`a` in `az>a` is not a number"),
        ("MachineMetadata=kernel>=5.x", "is not a number"),
        ("Overlap=true\nOnMachineLoss=fence", "contradicts"),
        ("Stateful=maybe", "not a boolean"),
        ("MachineMetadata=cores>=", "not a metadata term"),
        ("Resources=memory=lots", "write a size"),
        ("Resources=cpu=1\nResources=cpu=2", "line 5: `cpu=2` cannot be used: cpu is given twice"),
        ("Resources=cpu=1 # one", "a comment cannot follow a value"),
        ("Spread=az=a", "not a valid metadata key"),
        ("Global=true\nSpread=az", "Global cannot be used with Spread"),
        ("HealthCheck=localhost:80", "none of http://, tcp:// and exec:"),
        ("Global=ture", "`ture` is not a boolean"),
        ("Conflict=web@*", "did you mean Conflicts=?"),
        ("machineid=abc", "did you mean MachineID=?"),
        ("Colour=red", "its options are MachineID, "),
    ] {
        assert_refused(&format!("{SERVICE}[X-Fleet]\n{options}\n"), expected);
    }
}

#[test]
fn constraints_that_would_be_lost_are_refused() {
    for (text, expected) in [
        ("[X-fleet]\nGlobal=true\n", "did you mean [X-Fleet]?"),
        ("[Fleet]\nGlobal=true\n", "did you mean [X-Fleet]?"),
        ("[X-Felet]\nGlobal=true\n", "did you mean [X-Fleet]?"),
        ("[X-Scheduling]\nGlobal=true\n", "move it to [X-Fleet]"),
        ("[Service]\nMachineOf=db.service\n", "line 2: MachineOf= does not affect scheduling"),
        ("[Unit]\nConflicts=web@*.service\n", "move it to [X-Fleet]"),
        ("Global=true\n[Service]\nExecStart=/bin/true\n", "before any section"),
        ("[Service]\nExecStart=/bin/true \\\n[X-Fleet]\n", "has become part of ExecStart="),
        ("[Service]\nExecStart=/bin/true \\\n# why\n[X-Fleet]\n", "has become part of ExecStart="),
        ("[Service]\nExecStart=/bin/true \\ \nUser=nobody\n", "line 2: blanks follow this"),
        ("[Service]\u{a0}\nExecStart=/bin/true\n", "text follows this section's name"),
        ("[Service]\rExecStart=/bin/true\r[X-Fleet]\rGlobal=true\r", "CR alone"),
        ("[Install]\nWantedBy=../x.target\n", "not a valid unit name"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn systemds_own_conflicts_option_is_left_alone() {
    assert_eq!(checked("a.service", "[Unit]\nConflicts=shutdown.target\n").problems, []);
}

#[test]
fn doubtful_options_are_accepted_with_a_warning() {
    for options in [
        "Conflicts=db",
        "Conflicts=db@.service",
        "MachineID=2222",
        "MachineID=11111111\nMachineID=22222222",
        "MachineMetadata=",
        "MachineMetadata=“az=a”",
        "MachineMetadata=az=a,b",
        "MachineMetadata=host=%H",
    ] {
        let checked = checked("a.service", &format!("[X-Fleet]\n{options}\n"));
        assert!(checked.spec.is_some(), "{options}");
        assert_eq!(checked.problems.len(), 1, "{options}");
    }
}

#[test]
fn limits_are_stated() {
    assert_refused("# nothing\n", "no options");
    assert_refused(&"#".repeat(MAX_FILE_BYTES + 1), "over 262144 bytes");
    assert_refused(&format!("[Service]\n{}", "A=b\n".repeat(2001)), "limit of 2000");
    assert_refused("[\0S\0", "NUL");
}

#[test]
fn a_unit_pulls_in_what_it_needs_and_what_it_triggers() {
    let pulled = |name, text| {
        let names = checked(name, text).spec.unwrap().pulls_in();
        names.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let needs = "[Unit]\nRequires=db@%i.service a.mount\nWants=%H.service\nAfter=b.service\n";
    assert_eq!(pulled("web@1.service", needs), ["a.mount", "db@1.service"]);
    assert_eq!(pulled("tick.timer", "[Timer]\nOnActiveSec=1\n"), ["tick.service"]);
    assert_eq!(pulled("tick.timer", "[Timer]\nUnit=tock.service\n"), ["tock.service"]);
}

#[test]
fn allocation_options_mean_the_same_however_they_are_spaced() {
    let plain =
        "Resources=memory=512M cpu=0.5\nMachineMetadata=cores>=8\nHealthCheck=exec:test -e '/a b'";
    let loose = "Resources = 'cpu = 0.5'\nResources=memory=0.5G,\nMachineMetadata=cores >= 8\nHealthCheck=\"exec:test -e '/a b'\"";
    let plain = spec("web@1.service", plain);
    let loose = spec("web@1.service", loose);
    assert_eq!(plain.placement, loose.placement);
    assert_eq!(plain.runtime, loose.runtime);
}

#[test]
fn a_likely_typo_in_an_allocation_option_draws_a_warning() {
    for (options, expected) in [
        ("Resources=mem=1G", "did you mean memory?"),
        ("Resources=memory=512", "512 bytes"),
        ("Spread=az", "no template's instance"),
        ("MachineMetadata=kernel>=5.10", "a decimal or a version"),
        ("MachineMetadata=cores=>8", "write <= or >="),
    ] {
        let Checked { spec, problems } =
            checked("web.service", &format!("{SERVICE}[X-Fleet]\n{options}\n"));
        assert!(spec.is_some(), "{problems:?}");
        let is_expected = |problem: &Problem| problem.to_string().contains(expected);
        assert!(problems.iter().any(is_expected), "{problems:?}");
    }
}

#[test]
fn a_comment_neither_swallows_nor_breaks_a_constraint() {
    let commented = "# why \\\nConflicts=a* \\\n# b* \\\n; c*\n  d*";
    let plain = spec("web.service", "Conflicts=a* d*");
    assert_eq!(spec("web.service", commented).placement, plain.placement);
}

#[test]
fn an_empty_value_resets_an_option_unless_the_text_was_stored_before_that_was_so() {
    let options = "X-Conflicts=a*\nGlobal=true\nConflicts=\nGlobal=\nConflicts=b*\n\
                   [Install]\nWantedBy=a.target\nWantedBy=";
    let reset = spec("web.service", options);
    let mut expected = Arc::unwrap_or_clone(spec("web.service", "Conflicts=b*").placement);
    // The first release would read the resets differently, so it must not be given the unit.
    expected.newest_feature = Some(Feature::SystemdReading);
    assert_eq!(*reset.placement, expected);
    assert!(reset.install.dependents.is_empty());

    let stored = check_as(&reset.name, reset.file.text(), Reading::Legacy).spec.unwrap();
    assert!(stored.placement.global);
    assert!(stored.conflicts_with(&spec("a.service", "")));
    assert_eq!(stored.install.dependents.len(), 1);
}

#[test]
fn an_escape_in_a_name_is_never_read_as_syntax() {
    let primary = spec(r"primary@my\x2dshop.service", "");
    let unescaped = spec("primary@myx2dshop.service", "");
    for pattern in ["primary@%i.service", r"primary@my\x2dshop.service", r"*@my\\x2d*", "*@%i.*"] {
        let options = format!("Conflicts={pattern}\nReplaces={pattern}");
        let replica = spec(r"replica@my\x2dshop.service", &options);
        assert!(replica.conflicts_with(&primary), "{pattern}");
        assert!(replica.replaces(&primary), "{pattern}");
        assert!(!replica.conflicts_with(&unescaped), "{pattern}");
    }

    let options = "MachineOf=primary@%i.service\nMachineMetadata=shop=%i\n\
                   HealthCheck=exec:probe %i \"%i\" '%i'\n[Install]\nWantedBy=shop@%i.target";
    let UnitSpec { placement, runtime, install, .. } = spec(r"replica@my\x2dshop.service", options);
    assert!(placement.machine_of.contains(&primary.name));
    assert!(placement.metadata["shop"].contains(r"my\x2dshop"));
    let (dependent, _) = install.dependents.first().unwrap();
    assert_eq!(dependent.as_str(), r"shop@my\x2dshop.target");
    let command = r#"probe my\\x2dshop "my\\x2dshop" 'my\x2dshop'"#.to_owned();
    assert_eq!(runtime.health_checks, [HealthCheck::Exec { command }]);
}
