//! The links that a unit's `[Install]` section asks for.

use std::collections::BTreeSet;

use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::words::words;
use crate::unit_file::file::UnitFile;

/// A unit's `[Install]` section, with its specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Install {
    /// These units pull this one in. Each comes with the suffix of the folder that makes it do so.
    pub dependents: BTreeSet<(UnitName, &'static str)>,
    /// These are the unit's other names.
    pub aliases: BTreeSet<UnitName>,
}

/// The kind of link that an option asks for.
#[derive(Clone, Copy)]
enum Link {
    /// The link goes in a folder such as `multi-user.target.wants`.
    Dependency {
        folder_suffix: &'static str,
    },
    Alias,
}

impl Link {
    fn of(option: &str) -> Option<Self> {
        match option {
            "WantedBy" => Some(Self::Dependency { folder_suffix: "wants" }),
            "RequiredBy" => Some(Self::Dependency { folder_suffix: "requires" }),
            "UpheldBy" => Some(Self::Dependency { folder_suffix: "upholds" }),
            "Alias" => Some(Self::Alias),
            _ => None,
        }
    }
}

impl Install {
    /// Reads the links that `file` gives the unit, and adds what is wrong to `problems`.
    pub(crate) fn read(unit: &UnitName, file: &UnitFile, problems: &mut Vec<Problem>) -> Self {
        let mut install = Self::default();
        // Nearly every Quadlet file has `WantedBy=`, only because it has no other way to be started.
        if unit.quadlet_kind().is_some() {
            return install;
        }
        for option in file.in_force("Install") {
            let Some(link) = Link::of(&option.name) else { continue };
            let value = unit.expand(&option.value);
            // A value with an open quote is taken whole, so that it is refused as a name.
            let names = words(&value).unwrap_or_else(|| vec![value]);
            for name in names {
                match name.parse() {
                    Ok(other) => install.add(link, unit, other),
                    Err(error) => {
                        let help = "name whole units; %n, %N, %p and %i are expanded";
                        problems.push(Problem::error(error.to_string(), help).at(&option.span));
                    }
                }
            }
        }
        install
    }

    fn add(&mut self, link: Link, unit: &UnitName, other: UnitName) {
        match link {
            Link::Dependency { folder_suffix } => {
                self.dependents.insert((other, folder_suffix));
            }
            Link::Alias if other == *unit => {}
            Link::Alias => {
                self.aliases.insert(other);
            }
        }
    }
}
