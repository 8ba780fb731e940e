//! How unit files are split and hashed, and that stored ones keep their meaning.

use proptest::prelude::*;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::digest::Sum;
use super::file::UnitFile;
use super::legacy::Legacy;
use super::option::meaning;
use super::reading::Reading;

fn canonical_of(text: &str) -> String {
    UnitFile::parse(text).unwrap().canonical()
}

fn assignments(file: &UnitFile) -> Vec<String> {
    file.options().iter().map(|option| format!("{}={}", option.name, option.value)).collect()
}

#[test]
fn the_hash_is_the_one_that_fleet_gave() {
    let file = UnitFile::parse("# nap\n[Service]\n  ExecStart = /bin/sleep 100").unwrap();
    assert_eq!(file.hash().to_string(), "1c6fb6f3684bafb0c173d8b8b957ceff031180c1");
}

#[test]
fn repeated_sections_merge_and_empty_ones_vanish() {
    let text = "[B]\nx=1\n[Empty]\n[A]\ny=\n[B]\nx=\"2\" ; kept\n";
    assert_eq!(canonical_of(text), "[B]\nx=1\nx=\"2\" ; kept\n\n[A]\ny=\n");
}

#[test]
fn lines_are_split_and_joined_as_systemd_does() {
    for (lines, expected) in [
        ("#x=old \\\ny=b", &["y=b"][..]),
        ("x=a \\\n# note\n; note \\\n b", &["x=a   b"]),
        ("x=a \\\n# note\ny=b", &["x=a  y=b"]),
        ("x=a \\\n# note\n\ny=b", &["x=a", "y=b"]),
        ("x=a\\\\\ny=b", &["x=a\\\\", "y=b"]),
        ("x=a\\\\\\\ny=b", &["x=a\\\\ y=b"]),
        ("x=a\\\r\nb\r\n", &["x=a b"]),
        ("x=a \\", &["x=a"]),
        ("x\\\n=a", &["x=a"]),
        ("\u{a0}x=a\u{a0}\u{c}", &["\u{a0}x=a\u{a0}\u{c}"]),
        ("\u{feff}x=a\n\u{feff}y=b", &["x=a", "\u{feff}y=b"]),
    ] {
        let text = format!("[S]\n{lines}");
        let file = UnitFile::parse(&text).unwrap();
        assert_eq!(assignments(&file), expected, "{lines:?}");
        assert_eq!(file.installed_text(), text);
    }
}

#[test]
fn what_systemd_would_misread_is_cut_from_its_copy() {
    for (text, installed) in [
        ("[S]\nx=a \\ \t\r\n b \n", "[S]\nx=a \\\r\n b \n"),
        ("\u{feff}# note \\\n[S]\nx=a\n", "# note \\\n[S]\nx=a\n"),
    ] {
        assert_eq!(UnitFile::parse(text).unwrap().installed_text(), installed);
    }
}

#[test]
fn an_empty_value_resets_only_what_systemd_resets() {
    let text = "[Unit]\nWants=a\nWants=\n[Service]\nKillMode=none\nKillMode=\nType=oneshot\nType=";
    let file = UnitFile::parse(text).unwrap();
    assert_eq!(Vec::from_iter(file.values("Unit", "Wants")), ["a"]);
    assert_eq!(Vec::from_iter(file.values("Service", "Type")), ["oneshot"]);
    assert_eq!(file.values("Service", "KillMode").next(), None);
}

#[test]
fn a_file_that_means_what_it_did_keeps_its_hash() {
    let text = "[S]\nx=a \\\n  # b \\\n  c\ny=d \\\n\nz=e\n";
    let file = UnitFile::parse(text).unwrap();
    assert_eq!(file.reading(), Reading::Unambiguous);
    assert_eq!(file.hash(), Sum(Sha1::digest(text).into()));
}

#[test]
fn a_stored_text_keeps_its_meaning_and_the_same_text_anew_is_a_change() {
    for (text, ran_as, line) in [
        ("[S]\nx=a\n#x=b \\\ny=c\n", "[S]\nx=a\n", 4),
        ("[S]\nx=a \\\n# b\n\ny=c\n", "[S]\nx=a \\\n# b\ny=c\n", 2),
        ("[S]\n\u{a0}x=a\n", "[S]\nx=a\n", 2),
        ("[X-Fleet]\nGlobal=true\nGlobal=\n", "[X-Fleet]\nGlobal=true\nGlobal=\n", 3),
    ] {
        let stored = UnitFile::parse_as(text, Reading::Legacy).unwrap();
        assert_eq!(stored.installed_text(), ran_as);
        assert_eq!(stored.id(), Sum(Sha256::digest(text).into()));
        assert_eq!(stored.hash(), Sum(Sha1::digest(ran_as).into()));
        let anew = UnitFile::parse(text).unwrap();
        assert_ne!(anew.id(), stored.id());
        assert_ne!(anew.hash(), stored.hash());
        assert_eq!(UnitFile::first_ambiguous_line(text), Some(line));
    }
}

#[test]
fn syntax_errors_name_their_line() {
    for (text, expected) in [
        ("[S]\nx=1\noops\n", "line 3: this line has no `=`"),
        ("\n[S\n", "line 2: this section's name is not closed"),
        ("[S] x=1\n", "line 1: text follows"),
    ] {
        let message = UnitFile::parse(text).unwrap_err().describe(text);
        assert!(message.starts_with(expected), "{message}");
    }
}

/// A pattern for files that every release reads alike.
const CLEAN: &str = r"(\[[A-C]\]\n(([a-c]{1,3}=[a-zé=#\[]{0,5}( \\\n {0,2}[a-z#]{1,3}){0,2}|[#;]x( \\)?|)\n){0,4}){1,3}";
/// A pattern for files with the marks, blanks and backslashes that releases read differently.
const MESSY: &str = r"\x{feff}?(#\\\n)?\[A\]\n((\[A\]|\[Install\]|[ \x{a0}\x{feff}#;]?[ab]=[ab]?|[#;]|a|)( ?\\{1,3})?[ \x{c}]?\r{0,2}\n){0,7}(a=\\)?";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2_000))]

    #[test]
    fn any_text_is_read_or_refused_at_a_place_in_it(text in r"(\[A\]|[\[\]a=#;é \t\\\r\n\x{feff}]){0,40}") {
        if let Err(problem) = UnitFile::parse(text.as_str()) {
            prop_assert!(text.get(problem.span.unwrap()).is_some());
        }
    }

    #[test]
    fn how_a_file_was_saved_changes_nothing(clean in CLEAN) {
        let hash = |text: &str| UnitFile::parse(text).unwrap().hash();
        for saved in [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', " \t\n"),
            format!("\u{feff}{clean}"),
            clean.trim_end().to_owned(),
        ] {
            prop_assert_eq!(hash(&saved), hash(&clean));
        }
    }

    #[test]
    fn an_agent_reads_back_what_it_installed(text in MESSY) {
        for reading in [Reading::Systemd, Reading::Legacy] {
            let Ok(file) = UnitFile::parse_as(text.as_str(), reading) else { continue };
            let found = UnitFile::parse_installed(file.installed_text()).unwrap();
            prop_assert_eq!(found.hash(), file.hash());
            prop_assert!(meaning(found.options()) == meaning(file.options()));
        }
    }

    #[test]
    fn whatever_was_stored_opens_with_its_id_hash_and_meaning(text in MESSY) {
        let Some(legacy) = Legacy::read(&text) else { return Ok(()) };
        let stored = UnitFile::parse_as(text.as_str(), Reading::Legacy).unwrap();
        prop_assert_eq!(stored.id(), Sum(Sha256::digest(&text).into()));
        prop_assert_eq!(stored.hash(), Sum(Sha1::digest(&legacy.canonical).into()));
        prop_assert!(meaning(stored.options()) == meaning(&legacy.options));
        let on_host = UnitFile::parse_installed(&legacy.canonical).unwrap();
        prop_assert_eq!(on_host.hash(), stored.hash());
    }
}
