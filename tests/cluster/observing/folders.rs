//! `apply` and `diff` for a folder in git, as a CI job runs them.

use fleet_lab::assert_transcript;
use serde_json::Value;

use super::PATIENT;
use crate::harness::{Cluster, SLEEP};

const GIT: &str =
    "cd /shared/repo && git -c safe.directory='*' -c user.name=ci -c user.email=ci@example.com";

fn history(c: &Cluster, stack: &str) -> Value {
    serde_json::from_str(&c.ctl(&format!("rollout history {stack} --json"))).unwrap()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_folder_is_applied_parents_first_and_each_revision_records_its_commit() {
    let c = Cluster::boot(&[PATIENT]);
    c.on(1, "mkdir -p /shared/repo/apps/shop /shared/repo/tools /shared/repo/.old");
    c.share("repo/zone.toml", "\u{feff}name = 'zone'\r\n[vars]\r\ncolour = 'green'\r\n").unwrap();
    let unit = format!("{SLEEP}Environment=COLOUR={{{{ colour }}}}\n[X-Fleet]\nFile=app.toml\n");
    c.share("repo/apps/shop/api@.service.j2", unit).unwrap();
    c.share("repo/apps/shop/app.toml", "name = 'not a stack'\n").unwrap();
    let shop = |count| {
        c.simple_stack(
            "repo/apps/shop/shop.toml",
            "name = 'shop'\nparent = 'zone'",
            "api@.service.j2",
            count,
        )
    };
    shop(1);
    c.share("repo/tools/Cargo.toml", "[package]\nname = 'tool'\n").unwrap();
    c.share("repo/.old/zone.toml", "name = 'zone'\n").unwrap();
    c.on(1, &format!("{GIT} init --quiet && {GIT} add . && {GIT} commit --quiet --message first"));
    let commit = c.on(1, &format!("{GIT} rev-parse HEAD")).trim().to_owned();

    let transcript = c.transcript();
    transcript.exits(1, "diff repo --exit-code");
    transcript.fails("apply repo --no-block");
    c.on(1, "cd /shared && fleetctl apply repo/ --message 'The first release'");
    assert_eq!(c.layout(), "1: api@1");
    transcript.exits(0, "diff repo --exit-code");
    let first = &history(&c, "shop")[0];
    assert_eq!(
        [&first["commit"], &first["message"], &first["author"]],
        [&*commit, "The first release", "root on host1"]
    );

    shop(2);
    transcript.exits(1, "diff repo/apps/shop --exit-code");
    transcript.note("A mistake in one stack changes no other.");
    c.simple_stack("repo/wrong.toml", "name = 'wrong'", "apps/shop/api@.service.j2", 1);
    transcript.fails("apply repo");
    transcript.exits(2, "diff repo/wrong.toml --exit-code");
    c.share("repo/wrong.toml", "name = 'zone'\n").unwrap();
    transcript.fails("apply repo");
    assert_eq!(c.layout(), "1: api@1");

    c.on(1, "rm /shared/repo/wrong.toml");
    transcript.fails("apply repo --set colour=red");
    c.ctl("apply repo");
    assert_eq!(c.layout(), "1: api@1 api@2");
    assert_eq!(history(&c, "shop")[1]["commit"], format!("{commit}-dirty"));
    assert_eq!(history(&c, "zone").as_array().unwrap().len(), 1);
    assert_eq!(c.rows("rollout history shop --fields=commit")[0], commit[..7]);
    assert_transcript!(transcript);
}
