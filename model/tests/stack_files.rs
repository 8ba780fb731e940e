//! What a stack file may say, and what is said of one that is wrong.
#![cfg(test)]

use fleet_model::DesiredState;
use fleet_model::stack::{Amount, InvalidStack, Policy, Rendered, Source, Vars, render};

const WEB: &str = "[Service]\nExecStart=/bin/web {{ version }} {{ debug }}\n";
const PLAIN: &str = "[Service]\nExecStart=/bin/echo {{ kept }}\n";
const HEAD: &str = "name = 's'\n[vars]\nversion = '1'\ndebug = false\nport = 80\n";

fn rendered(toml: &str, overrides: &[(&str, &str)]) -> Result<Rendered, InvalidStack> {
    let files = [
        ("web@.service.j2", WEB),
        ("one.service.j2", WEB),
        ("side@.service", PLAIN),
        ("job.service", PLAIN),
        ("job.socket", "[Socket]\nListenStream={{ port }}\n"),
        ("job.timer", "[Timer]\nOnCalendar=daily\n"),
        ("log.service", "[Service]\nExecStart=/bin/log\n[X-Fleet]\nGlobal=true\n"),
        ("typo.service.j2", "[Service]\nExecStart=/bin/web {{ verison }}\n"),
        ("open.service.j2", "[Service]\n\nExecStart={% if port %}\n"),
        (
            "spin.service.j2",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        ),
        (
            "sub/bad.service.j2",
            "[Service]\nExecStart=/bin/true\n[X-Fleet]\nResources=memory={{ debug }}\n",
        ),
        ("needy.service", "[Unit]\nRequires=job.service\n[Service]\nExecStart=/bin/true\n"),
    ];
    let pairs = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    };
    let source = Source {
        machines: None,
        origin: "app/s.toml".into(),
        text: toml.into(),
        files: pairs(&files),
        attachments: Default::default(),
        overrides: pairs(overrides),
    };
    let inherited = Vars::from([("version".into(), "0".into()), ("copies".into(), 2.into())]);
    render(&source, &inherited, &|_| {})
}

/// A stack with one group, whose own lines begin at line 8. A `; ` in `lines` ends a line.
fn group(lines: &str) -> String {
    format!("{HEAD}[[group]]\nname = 'g'\n{}", lines.replace("; ", "\n"))
}

/// One unit as a rendered stack declares it.
#[derive(Debug, PartialEq)]
struct Declared {
    name: String,
    text: String,
    state: DesiredState,
}

fn units(toml: &str, overrides: &[(&str, &str)]) -> Vec<Declared> {
    let revision = rendered(toml, overrides).unwrap().revision;
    let mut units = Vec::new();
    for change in revision.changes() {
        let target = change.after.as_ref().unwrap();
        units.push(Declared {
            name: change.name.to_string(),
            text: target.file.text().to_owned(),
            state: target.state,
        });
    }
    units
}

#[track_caller]
fn error(toml: &str, overrides: &[(&str, &str)]) -> String {
    match rendered(toml, overrides) {
        Ok(_) => panic!("this was accepted:\n{toml}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn own_variables_hide_the_parents_and_set_hides_both_in_their_type() {
    let toml = group("unit = 'web@.service.j2'; count = 'copies + 1'");
    let all = units(&toml, &[]);
    assert_eq!(all.len(), 3);
    assert_eq!(all[2].name, "web@3.service");
    assert_eq!(all[2].text, "[Service]\nExecStart=/bin/web 1 false\n");

    let all = units(&toml, &[("version", "2.10"), ("debug", "true"), ("copies", "0")]);
    assert_eq!(all.len(), 1);
    assert_eq!(all[0].text, "[Service]\nExecStart=/bin/web 2.10 true\n");

    for (key, value, why) in [
        ("port", "http", "port is a number, and \"http\" is not"),
        ("prot", "1", "did you mean port?"),
    ] {
        let message = error(&toml, &[(key, value)]);
        assert!(message.ends_with(why), "{message}");
    }
}

#[test]
fn a_companion_is_tied_a_zone_is_spread_over_and_only_j2_is_rendered() {
    let all = units(
        &group("unit = 'web@.service.j2'; with = ['side@.service']; update.zone_key = 'az'"),
        &[],
    );
    assert!(all[0].text.ends_with("\n[X-Fleet]\nSpread=az\n"), "{all:?}");
    assert_eq!(all[1].text, format!("{PLAIN}\n[X-Fleet]\nMachineOf=web@%i.service\n"));
}

#[test]
fn what_a_timer_starts_is_only_loaded() {
    let all = units(&group("unit = 'job.service'; with = ['job.timer']"), &[]);
    assert_eq!(all[0].state, DesiredState::Loaded);
    assert_eq!(all[1].state, DesiredState::Launched);
}

#[test]
fn a_service_requires_its_socket_and_likely_typos_get_warnings() {
    let toml = group("unit = 'job.service'; with = ['job.socket']").replace("'1'", "1.10");
    assert!(units(&toml, &[])[0].text.ends_with("\n[Unit]\nRequires=job.socket\n"));
    let warnings = rendered(&toml, &[]).unwrap().warnings;
    assert!(warnings[0].starts_with("app/s.toml:3: 1.10 is the number 1.1;"), "{warnings:?}");
    assert!(warnings[1].starts_with("app/s.toml:9: job.socket names a variable"), "{warnings:?}");
    assert!(rendered(&toml, &[("version", "2.10")]).is_err());
}

#[test]
fn a_group_has_its_own_policy_over_the_stacks_and_may_be_switched_off() {
    let toml = group(
        "unit = 'job.service'; enabled = 'port > 0'; update.canaries = '10%'; [update]; canaries = 2; max_in_flight = 3",
    );
    let policy = rendered(&toml, &[]).unwrap().revision.groups.remove(0).policy;
    assert_eq!(
        policy,
        Policy {
            canaries: Amount::Percent(10),
            max_in_flight: Amount::Count(3),
            ..Policy::default()
        }
    );
    assert_eq!(Policy::default().with(&policy.settings()).as_ref(), Ok(&policy));
    for (size, canaries) in [(3, 1), (19, 1), (20, 2)] {
        assert_eq!(policy.canaries.of(size), canaries, "of {size}");
    }
    assert_eq!(units(&toml, &[("port", "0")]), []);
}

#[test]
fn a_requirement_that_may_be_elsewhere_gets_a_warning() {
    let toml = group("unit = 'needy.service'; [[group]]; name = 'h'; unit = 'job.service'");
    let warnings = rendered(&toml, &[]).unwrap().warnings;
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(
        warnings[0].starts_with("app/needy.service:2: job.service is required"),
        "{warnings:?}"
    );
}

#[test]
fn every_error_names_its_file_its_line_and_its_cause() {
    for (toml, expected) in [
        ("name = 's'\nnmae = 1".into(), "s.toml:2: unknown field `nmae`"),
        ("name = 'a.b'".into(), "s.toml:1: \"a.b\" is not a valid stack name"),
        ("".into(), "s.toml:1: missing field `name`"),
        ("name = 's'\n[vars\n".into(), "s.toml:2: "),
        (
            "name = 's'\n[update]\ncanarys = 1".into(),
            "s.toml:3: unknown key `canarys`; did you mean canaries?",
        ),
        (group("unit = 'job.service'; cuont = 1"), "s.toml:9: unknown field `cuont`"),
        (
            group("unit = 'job.service'; update.max_in_flight = '0%'"),
            "s.toml:9: max_in_flight cannot be \"0%\"",
        ),
        (
            group("unit = 'job.service'; update.canaries = -1"),
            "s.toml:9: canaries cannot be \"-1\"",
        ),
        (group("unit = 'job.service'; update.canaries = '101%'"), "s.toml:9: canaries cannot be"),
        (
            group("unit = 'job.service'; update.min_healthy = 'soon'"),
            "s.toml:9: min_healthy cannot be",
        ),
        (
            group("unit = 'job.service'; update.promote = 'never'"),
            "s.toml:9: promote cannot be \"never\": write auto or manual",
        ),
        (group("unit = 'job.service'; count = 2"), "s.toml:9: job.service is no template"),
        (
            group("unit = 'log.service'; count = 1"),
            "s.toml:9: log.service is global, so it has no count",
        ),
        (
            group("unit = 'side@.service'; count = -1"),
            "s.toml:9: count must come to a whole number from 0 to 5000",
        ),
        (
            group("unit = 'side@.service'; count = 1.5"),
            "s.toml:9: count must come to a whole number",
        ),
        (
            group("unit = 'side@.service'; count = true"),
            "s.toml:9: count must come to a whole number",
        ),
        (
            group("unit = 'job.service'; enabled = 'prot > 0'"),
            "s.toml:9: in `prot > 0`: undefined value",
        ),
        (
            group("unit = 'job.service'; enabled = 'version'"),
            "s.toml:9: enabled must come to true or false",
        ),
        (
            group("unit = 'job.service'; with = ['side@.service']"),
            "s.toml:9: side@.service goes with job.service, so both must be templates",
        ),
        (
            group("unit = 'log.service'; with = ['job.service']"),
            "s.toml:9: job.service goes with log.service, so both must be global",
        ),
        (
            group("unit = 'job.service'; [[group]]; name = 'g'; unit = 'log.service'"),
            "s.toml:10: there is already a group g",
        ),
        (
            group("unit = 'job.service'; [[group]]; name = 'h'; unit = 'job.service'"),
            "s.toml:11: job.service is already declared at app/s.toml:8",
        ),
        (group("unit = 'typo.service.j2'"), "typo.service.j2:2: undefined value"),
        (group("unit = 'open.service.j2'"), "open.service.j2:3: syntax error"),
        (group("unit = 'spin.service.j2'"), "spin.service.j2:1: engine ran out of fuel"),
        (group("unit = 'sub/bad.service.j2'"), "sub/bad.service.j2:4: "),
    ] {
        let message = error(&toml, &[]);
        assert!(message.starts_with(&format!("app/{expected}")), "{toml}\n=> {message}");
    }
}
