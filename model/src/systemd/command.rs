//! The command lines of `ExecStart=` and its kin.

use super::messages::{ignored, refused};
use super::specifiers::{Allowed, UnknownSpecifier, expansions};
use super::split::{Backslash, Word, split};
use crate::name::UnitName;
use crate::problem::Problem;
use crate::unit_file::option::UnitOption;

/// What systemd makes of one assignment.
#[derive(Default)]
pub(super) struct Commands {
    /// The assignment adds this many commands.
    pub count: usize,
    pub problems: Vec<Problem>,
}

/// Why a command cannot be run.
struct Fault {
    why: String,
    help: &'static str,
}

impl Fault {
    fn open_quote() -> Self {
        Self { why: "a quote is left open".into(), help: "close it, or put a `\\` before it" }
    }
}

/// Reads an assignment's commands, up to the first that cannot be run.
pub(super) fn read(unit: &UnitName, option: &UnitOption) -> Commands {
    let words = split(&option.value, Backslash::Escapes);
    let mut commands = Commands::default();
    // A lone `;` ends a command, so `\;` is how to pass one on.
    let has_bad_escape = |word: &&Word| word.has_unknown_escape && word.text != "\\;";
    if let Some(word) = words.complete.iter().find(has_bad_escape) {
        let what = format!("the unknown escape in `{}`, and leave its `\\` in place", word.text);
        commands.problems.push(ignored(what, "write `\\\\` for a backslash"));
    }
    let mut lines = words.complete.split(|word| word.is_bare && word.text == ";").peekable();
    while let Some(line) = lines.next() {
        // Only the last command can have the quote that is left open.
        let has_open_quote = words.has_open_quote && lines.peek().is_none();
        if line.is_empty() && !has_open_quote {
            continue;
        }
        let fault = match check(unit, line) {
            Err(fault) => fault,
            Ok(()) if has_open_quote => Fault::open_quote(),
            Ok(()) => {
                commands.count += 1;
                continue;
            }
        };
        commands.problems.push(problem(&option.name, line, fault));
        break;
    }
    commands
}

fn problem(option: &str, line: &[Word], Fault { why, help }: Fault) -> Problem {
    // systemd is lenient with a command that may fail, and where it cannot tell if it may.
    let is_lenient = line.first().is_none_or(|first| Program::of(&first.text).has('-'));
    if is_lenient {
        ignored(format!("this {option}=, as {why}"), help)
    } else {
        refused(format!("in {option}=, {why}"), help)
    }
}

/// A command's first word.
struct Program<'a> {
    /// These are characters such as `-` and `@`, which change how it is run.
    prefixes: &'a str,
    path: &'a str,
}

impl<'a> Program<'a> {
    fn of(word: &'a str) -> Self {
        let path_start = word.char_indices().find(|&(at, c)| !is_prefix(c, &word[..at]));
        let (prefixes, path) = word.split_at(path_start.map_or(word.len(), |(at, _)| at));
        Self { prefixes, path }
    }

    fn has(&self, prefix: char) -> bool {
        self.prefixes.contains(prefix)
    }
}

/// Whether `c` is a prefix after the `earlier` ones. None repeats but `!!`, and `+` excludes `!`.
fn is_prefix(c: char, earlier: &str) -> bool {
    match c {
        '-' | '@' | ':' | '|' => !earlier.contains(c),
        '+' => !earlier.contains(['+', '!']),
        '!' => !earlier.contains('+') && earlier.matches('!').count() < 2,
        _ => false,
    }
}

/// Fails if the words of one command cannot be run.
fn check(unit: &UnitName, line: &[Word]) -> Result<(), Fault> {
    let Some((first, arguments)) = line.split_first() else { return Ok(()) };
    let expand = |text: &str| {
        expansions(unit, text, Allowed::All).map_err(|UnknownSpecifier(c)| Fault {
            why: format!("%{c} is not a specifier"),
            help: UnknownSpecifier::HELP,
        })
    };
    let program = Program::of(&first.text);
    let may_be_program = expand(program.path)?.iter().any(|path| is_program(path));
    // With a `|` the words go to a shell, which takes anything.
    if !may_be_program && !program.has('|') {
        return Err(Fault {
            why: format!("`{}` is neither a program's name nor its absolute path", program.path),
            help: "write a path such as /usr/bin/env",
        });
    }
    if program.has('@') && arguments.is_empty() {
        let why = "no name for the process follows a program with `@`".into();
        return Err(Fault { why, help: "add one, or remove the `@`" });
    }
    for argument in arguments {
        expand(&argument.text)?;
    }
    Ok(())
}

fn is_program(path: &str) -> bool {
    let is_unsafe = |c: char| c.is_ascii_control() || matches!(c, '"' | '\'' | '\\');
    let is_bare_name = !path.contains('/') && !matches!(path, "" | "." | "..");
    let is_absolute = path.starts_with('/') && !path.ends_with('/');
    (is_bare_name || is_absolute) && !path.contains(is_unsafe)
}
