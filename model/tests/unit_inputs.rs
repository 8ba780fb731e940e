//! The options that give a unit files, artifacts and secrets, and what they do to its version.
#![cfg(test)]

use fleet_model::stack::{Source, Vars, render};
use fleet_model::{
    Checked, Compression, FileContents, Generation, Manifest, Packing, StoredFiles, UnitSpec, check,
};

const SERVICE: &str = "[Service]\nExecStart=/bin/true\nExecReload=/bin/true\n";
const DIGEST: &str = "sha256=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

fn checked(name: &str, options: &str) -> Checked {
    check(&name.parse().unwrap(), &format!("{SERVICE}[X-Fleet]\n{options}\n"))
}

fn spec(options: &str) -> UnitSpec {
    let checked = checked("web@1.service", options);
    assert_eq!(checked.problems, []);
    checked.spec.unwrap()
}

fn files(paths_and_contents: &[(&str, &str)]) -> StoredFiles {
    let stored = |contents: &str| FileContents::default().add(contents.as_bytes());
    paths_and_contents.iter().map(|(path, text)| (path.parse().unwrap(), stored(text))).collect()
}

fn manifest(contents: &str, generation: u64) -> Manifest {
    let secrets = [("pw".parse().unwrap(), Generation(generation))].into();
    Manifest { files: files(&[("a.conf", contents)]), secrets }
}

#[test]
fn a_unit_that_has_only_text_keeps_the_hash_of_that_text_as_its_version() {
    let plain = spec("");
    assert_eq!(plain.version().to_string(), plain.file.hash().to_string());
}

#[test]
fn a_file_and_a_secret_are_each_part_of_the_version() {
    let unit = spec("File=a.conf\nSecret=pw\nOnFileChange=reload");
    let [first, other_file, other_value] =
        [manifest("a", 1), manifest("b", 1), manifest("a", 2)].map(|it| unit.with_manifest(it));
    assert_eq!(first.version(), unit.with_manifest(manifest("a", 1)).version());
    assert_ne!(first.version(), other_file.version());
    assert_ne!(first.version(), other_value.version());
    assert!(other_file.can_reload_from(&first));
    assert!(!other_value.can_reload_from(&first));
    assert_eq!(first.file.version_without_secrets(), other_value.file.version_without_secrets());
}

#[test]
fn an_artifacts_name_decides_how_it_is_packed() {
    for (words, name, packing) in [
        ("https://a/api.TGZ?token=1", "api.TGZ", Packing::Tar(Compression::Gzip)),
        ("https://a/my%20app.jar", "my app.jar", Packing::None),
        ("http://a/latest name=api.tar.zst", "api.tar.zst", Packing::Tar(Compression::Zstd)),
    ] {
        let unit = spec(&format!("Artifact={words} {DIGEST}"));
        let artifact = &unit.runtime.artifacts[0];
        assert_eq!((artifact.name.as_str(), artifact.packing()), (name, packing));
    }
}

#[test]
fn a_variable_belongs_to_the_secret_before_it() {
    let unit = spec("Secret=a b env=B\nSecret=a env=A");
    let secrets = unit.runtime.secrets.iter();
    let found: Vec<_> = secrets.map(|it| format!("{} {:?}", it.name, it.variables)).collect();
    assert_eq!(found, [r#"a ["A"]"#, r#"b ["B"]"#]);
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    for (options, expected) in [
        ("File=/etc/passwd", "beside the unit file"),
        ("File=conf/*.conf", "does not expand the `*`"),
        ("Artifact=https://a/api", "it has no sha256="),
        ("Artifact=https://a/api sha256=abc", "cannot be used"),
        (&format!("Artifact=ftp://a/api {DIGEST}"), "http:// or https://"),
        (&format!("Artifact=https://me:pw@a/api {DIGEST}"), "use secret=NAME"),
        (&format!("Artifact=https://a/ {DIGEST}"), "needs name=NAME"),
        (&format!("Artifact=https://a/api {DIGEST} max_size=big"), "not a size"),
        ("Secret=env=A", "before any secret"),
        ("Secret=a env=1", "name of a variable"),
        ("Secret=a env=A b env=A", "given twice"),
        ("Secret=../a", "secret name"),
        ("OnFileChange=hup", "not an action"),
    ] {
        let checked = checked("web@1.service", options);
        let problems = format!("{:?}", checked.problems);
        assert!(checked.spec.is_none() && problems.contains(expected), "{options}: {problems}");
    }
    let timer = "[Timer]\nOnCalendar=daily\n[X-Fleet]\nSecret=a\n";
    assert!(check(&"a.timer".parse().unwrap(), timer).spec.is_none());
}

#[test]
fn the_same_words_are_left_to_other_tools_and_to_commands() {
    let is_accepted = |text: &str| {
        check(&"a.service".parse().unwrap(), &format!("{SERVICE}{text}")).spec.is_some()
    };
    assert!(is_accepted("[X-Backup]\nFile=/srv/data\nSecret=key\n"));
    assert!(is_accepted("ExecStartPre=/bin/tool \\\n  File=a\n"));
    assert!(!is_accepted("Secret=pw\n"));
}

/// The files of a stack's one unit, each with its size.
fn files_in_stack(named: &str, beside: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let unit = ("web.service", &*format!("{SERVICE}[X-Fleet]\nFile={named}\n"));
    let texts = beside.iter().chain([&unit]).map(|&(path, text)| (path.into(), text.into()));
    let source = Source {
        machines: None,
        origin: "s.toml".into(),
        text: "name = 's'\nvars.port = 80\ngroup = [{ name = 'g', unit = 'web.service' }]".into(),
        files: texts.collect(),
        attachments: files(beside).into_iter().map(|(path, it)| (path.to_string(), it)).collect(),
        overrides: Default::default(),
    };
    let rendered = render(&source, &Vars::new(), &|_| {}).map_err(|error| error.to_string())?;
    let change = rendered.revision.changes().next().unwrap();
    let manifest = change.after.as_ref().unwrap().file.manifest();
    Ok(manifest.files.iter().map(|(path, file)| format!("{path} {}", file.size)).collect())
}

#[test]
fn a_stack_renders_only_its_j2_files_and_names_what_is_wrong_with_one() {
    let beside = [("conf/a.j2", "{{ port }}"), ("conf/b", "{{ port }}"), ("unnamed", "")];
    assert_eq!(files_in_stack("conf/", &beside).unwrap(), ["conf/a 2", "conf/b 10"]);

    let error = |named, beside: &[_]| files_in_stack(named, beside).unwrap_err();
    assert!(error("a", &[("a.j2", "")]).contains("with its .j2"));
    assert!(error("a a.j2", &[("a", ""), ("a.j2", "")]).contains("two files would arrive as a"));
    assert!(error("a.j2", &[("a.j2", "{{ prot }}")]).contains("a.j2"));
}
