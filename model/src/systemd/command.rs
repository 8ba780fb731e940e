//! The command lines of `ExecStart=` and its kin.

use super::specifiers::{Allowed, UnknownSpecifier, expansions};
use super::split::{Backslash, Word, split};
use super::{ignored, refused};
use crate::{Problem, UnitName, UnitOption};

/// What systemd makes of one assignment.
#[derive(Default)]
pub(super) struct Commands {
    /// How many commands it adds.
    pub count: usize,
    pub problems: Vec<Problem>,
}

/// Why a command cannot be run.
struct Fault {
    why: String,
    help: &'static str,
}

const CLOSE_THE_QUOTE: &str = "close it, or put a `\\` before it";

pub(super) fn read(unit: &UnitName, option: &UnitOption) -> Commands {
    let name = &option.name;
    let words = split(&option.value, Backslash::Escapes);
    let mut commands = Commands::default();
    // A lone `;` ends a command, so `\;` is how to pass one on.
    let is_odd = |word: &&Word| word.has_unknown_escape && word.text != "\\;";
    if let Some(word) = words.complete.iter().find(is_odd) {
        let what = format!("the unknown escape in `{}`, and leave its `\\` in place", word.text);
        commands.problems.push(ignored(what, "write `\\\\` for a backslash"));
    }
    let mut lines = words.complete.split(|word| word.is_bare && word.text == ";").peekable();
    while let Some(line) = lines.next() {
        let is_cut_short = words.has_open_quote && lines.peek().is_none();
        let open_quote = || Fault { why: "a quote is left open".into(), help: CLOSE_THE_QUOTE };
        let fault = match line.split_first() {
            None if !is_cut_short => continue,
            None => Some(open_quote()),
            Some((first, arguments)) => {
                check(unit, first, arguments).err().or(is_cut_short.then(open_quote))
            }
        };
        let Some(Fault { why, help }) = fault else {
            commands.count += 1;
            continue;
        };
        // systemd is lenient with a command that may fail, and where it cannot tell if it may.
        let is_lenient = line.first().is_none_or(|first| Program::of(&first.text).has('-'));
        commands.problems.push(if is_lenient {
            ignored(format!("this {name}=, as {why}"), help)
        } else {
            refused(format!("in {name}=, {why}"), help)
        });
        break;
    }
    commands
}

/// A command's first word.
struct Program<'a> {
    /// Characters such as `-` and `@`, which change how it is run.
    prefixes: &'a str,
    path: &'a str,
}

impl<'a> Program<'a> {
    fn of(word: &'a str) -> Self {
        let is_prefix = |&(at, c): &(usize, char)| {
            let earlier = &word[..at];
            match c {
                '-' | '@' | ':' | '|' => !earlier.contains(c),
                '+' => !earlier.contains(['+', '!']),
                '!' => !earlier.contains('+') && earlier.matches('!').count() < 2,
                _ => false,
            }
        };
        let (prefixes, path) = word.split_at(word.char_indices().take_while(is_prefix).count());
        Self { prefixes, path }
    }

    fn has(&self, prefix: char) -> bool {
        self.prefixes.contains(prefix)
    }
}

fn check(unit: &UnitName, first: &Word, arguments: &[Word]) -> Result<(), Fault> {
    let expand = |text: &str| {
        expansions(unit, text, Allowed::All).map_err(|UnknownSpecifier(c)| Fault {
            why: format!("%{c} is not a specifier"),
            help: UnknownSpecifier::HELP,
        })
    };
    let program = Program::of(&first.text);
    // With a `|` the words go to a shell, which takes anything.
    if !expand(program.path)?.iter().any(|path| is_program(path)) && !program.has('|') {
        return Err(Fault {
            why: format!("`{}` is neither a program's name nor its absolute path", program.path),
            help: "write a path such as /usr/bin/env",
        });
    }
    if program.has('@') && arguments.is_empty() {
        let why = "no name for the process follows a program with `@`".into();
        return Err(Fault { why, help: "add one, or remove the `@`" });
    }
    arguments.iter().try_for_each(|argument| expand(&argument.text).map(drop))
}

fn is_program(path: &str) -> bool {
    let is_unsafe = |c: char| c.is_ascii_control() || matches!(c, '"' | '\'' | '\\');
    let is_bare_name = !path.contains('/') && !matches!(path, "" | "." | "..");
    let is_absolute = path.starts_with('/') && !path.ends_with('/');
    (is_bare_name || is_absolute) && !path.contains(is_unsafe)
}
