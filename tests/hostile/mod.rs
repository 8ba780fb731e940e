//! Stacks that would exhaust whatever renders them, for the tests with and without a cluster.

use std::fs;
use std::path::Path;

/// Overflows the stack of a process that prints it.
pub const SELF_REFERENCE: &str = "{% set n = namespace() %}{% set n.s = n %}{{ n }}";
/// Compares two trees of 2^60 leaves, in one instruction and with little memory.
pub const SLOW: &str = "{% set n = namespace(a=[1], b=[1]) %}\
    {% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}\
    {{ n.a == n.b }}";

const UNIT: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
const TOO_LARGE: &str = "bytes or more, and the limit is 524288; split it";

/// A stack file, and what the error about it must say.
pub struct Sample {
    pub file: String,
    pub expected: Vec<String>,
}

struct Folder<'a>(&'a Path);

impl Folder<'_> {
    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.join(name), text).unwrap();
    }

    fn stack(&self, name: &str, body: &str, expected: &[&str]) -> Sample {
        let file = format!("{name}.toml");
        self.write(&file, &format!("name = '{name}'\n{body}"));
        Sample { file, expected: expected.iter().map(ToString::to_string).collect() }
    }

    /// A stack with one template, which the error must name.
    fn template(&self, name: &str, jinja: &str, limit: &str) -> Sample {
        let file = format!("{name}.service.j2");
        self.write(&file, &format!("{UNIT}# {jinja}\n"));
        self.stack(name, &group(name, &file, ""), &[&format!("Error: {file}"), limit])
    }

    /// Groups with a template each, named after the prefix and their number.
    fn groups(&self, how_many: usize, prefix: &str, text: &str, keys: &str) -> String {
        let one = |number| {
            let file = format!("{prefix}{number}@.service.j2");
            self.write(&file, text);
            group(&format!("g{number}"), &file, keys)
        };
        (0..how_many).map(one).collect()
    }
}

fn group(name: &str, unit: &str, keys: &str) -> String {
    format!("[[group]]\nname = '{name}'\nunit = '{unit}'\n{keys}\n")
}

/// Writes stacks that are too deep, long or slow to render.
pub fn unrenderable(folder: &Path) -> Vec<Sample> {
    const FUEL: &str = "the limit is 1000000 instructions";
    const MEMORY: &str = "the limit of 80 MiB of memory";
    const STACK: &str = "the limit of 8 MiB of stack";
    // On a very busy machine the limit on elapsed time comes before the one on CPU time.
    const TIME: &str = "the limit of";
    let folder = Folder(folder);
    folder.write("plain@.service", UNIT);
    let doubling = "{% set n = namespace(s='x') %}\
        {% for i in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    let nesting = "{% set n = namespace(s=[]) %}\
        {% for i in range(90000) %}{% set n.s = [n.s] %}{% endfor %}{{ n.s }}";
    let printing = "{% set s = 'x' * 1000000 %}{% for i in range(9999) %}{{ s }}{% endfor %}";
    let chain = format!("{{{{ 1{} }}}}", "|abs".repeat(40_000));
    let within_fuel = "{% set s = 'ab' * 2000000 %}{% set t = s | title %}";
    let many_groups = folder.groups(1, "each", &format!("{UNIT}{within_fuel}"), "count = 0");
    let many_groups: String =
        (0..3000).map(|number| many_groups.replace("g0", &format!("g{number}"))).collect();
    let keys = ["a"; 70].join(".");
    let deep_table = format!("{}1{}", format!("{{{keys} = ").repeat(70), "}".repeat(70));
    let many_tables: String = (0..1700).map(|number| format!("v{number}.{keys}=1\n")).collect();
    let in_expression = |key| group("g", "plain@.service", &format!("{key} = \"'x' * 50000000\""));
    vec![
        folder.template("itself", SELF_REFERENCE, STACK),
        folder.template("nesting", nesting, STACK),
        folder.template("chain", &chain, STACK),
        folder.template("repeat", "{{ 'x' * 10**9 }}", FUEL),
        folder.template("string", "{{ 'x' * 50000000 }}", MEMORY),
        folder.template("doubling", doubling, FUEL),
        folder.template("printing", printing, "the limit"),
        folder.template("range", "{{ range(10**12) | list }}", "too many elements"),
        folder.template("filter", "{{ [1] | slice(10**9) | list }}", FUEL),
        folder.template("slow", SLOW, TIME),
        folder.stack("groups", &many_groups, &["each0@.service.j2", TIME]),
        folder.stack("count", &in_expression("count"), &["count.toml:5", MEMORY]),
        folder.stack("enabled", &in_expression("enabled"), &["enabled.toml:5", MEMORY]),
        folder.stack("table", &format!("[vars]\nv = {deep_table}"), &["table.toml", "the limit"]),
        folder.stack("tables", &format!("[vars]\n{many_tables}"), &["tables.toml", MEMORY]),
        folder.stack(
            "unstorable",
            &format!("[vars]\nv = {{{keys} = {{{keys} = 1}}}}"),
            &["unstorable.toml:3", "the limit is 100 levels"],
        ),
    ]
}

/// Writes stacks that are over the size limit, each in another way. `head` begins each file.
pub fn oversized(folder: &Path, head: &str) -> Vec<Sample> {
    let folder = Folder(folder);
    let stack = |name, body: &str| folder.stack(name, &format!("{head}\n{body}"), &[TOO_LARGE]);
    let companions: Vec<_> = (0..16).map(|number| format!("side{number}@.service")).collect();
    for file in &companions {
        folder.write(file, UNIT);
    }
    folder.write("main@.service", UNIT);
    folder.write("large@.service", &format!("{UNIT}{}", "# padding\n".repeat(20_000)));
    let large_by_many_paths: String = (0..400)
        .map(|n| group(&format!("g{n}"), &format!("{}large@.service", "./".repeat(n)), ""))
        .collect();
    let expanding =
        format!("{UNIT}Environment=A={{{{ 'x' * 1000 }}}}\n{{{{ '# padding\\n' * 20000 }}}}");
    let expanding: String = (0..3)
        .map(|n| {
            folder
                .groups(1, &format!("wide{n}-"), &format!("{expanding}# {n}\n"), "")
                .replace("g0", &format!("g{n}"))
        })
        .collect();
    let by_variable = folder.groups(100, "web", UNIT, "count = 'n'");
    let large_vars = format!("[vars]\nv = '{}'\n", "x".repeat(200_000));
    vec![
        stack("counts", &folder.groups(100, "web", UNIT, "count = 5000")),
        stack("variable", &format!("[vars]\nn = 5000\n{by_variable}")),
        stack("many", &folder.groups(1100, "small", UNIT, "")),
        stack(
            "with",
            &group("g", "main@.service", &format!("count = 5000\nwith = {companions:?}")),
        ),
        stack("names", &folder.groups(1, &"n".repeat(200), UNIT, "count = 5000")),
        stack("paths", &large_by_many_paths),
        stack("texts", &expanding),
        stack("vars", &(large_vars + &group("g", "large@.service", ""))),
    ]
}
