//! The links that a unit's `[Install]` section asks for.

use std::collections::BTreeSet;

use crate::words::words;
use crate::{Problem, UnitFile, UnitName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Install {
    /// Units that pull this one in, each with the suffix of the folder that makes it do so.
    pub dependents: BTreeSet<(UnitName, &'static str)>,
    pub aliases: BTreeSet<UnitName>,
}

impl Install {
    pub(crate) fn read(name: &UnitName, file: &UnitFile, problems: &mut Vec<Problem>) -> Self {
        let mut install = Self::default();
        for option in file.in_force("Install") {
            let folder = match option.name.as_str() {
                "WantedBy" => Some("wants"),
                "RequiredBy" => Some("requires"),
                "UpheldBy" => Some("upholds"),
                "Alias" => None,
                _ => continue,
            };
            let value = name.expand(&option.value);
            for word in words(&value).unwrap_or_else(|| vec![value]) {
                match (word.parse::<UnitName>(), folder) {
                    (Ok(unit), Some(folder)) => drop(install.dependents.insert((unit, folder))),
                    (Ok(alias), None) if alias != *name => drop(install.aliases.insert(alias)),
                    (Ok(_), None) => {}
                    (Err(error), _) => {
                        let help = "name whole units; %n, %N, %p and %i are expanded";
                        problems.push(Problem::error(error.to_string(), help).at(&option.span));
                    }
                }
            }
        }
        install
    }
}
