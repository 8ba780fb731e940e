//! A made-up cluster with every kind of constraint. The seeds are fixed, so one size always gives
//! the same cluster. The scale benchmark uses this file too.

use fastrand::Rng;

const MACHINE_SIZES: [&str; 3] = ["memory=32G,cpu=16", "memory=64G,cpu=32", "memory=128G,cpu=48"];

/// The options of the globals, besides `Global=true`.
const GLOBALS: [&str; 5] = [
    "",
    "Resources=memory=128M",
    "Resources=memory=256M cpu=0.1",
    "MachineMetadata=disk=ssd",
    "Yield=true\nConflicts=web@*",
];

/// A machine, in the words of its configuration.
pub struct Host {
    pub id: String,
    pub metadata: Vec<(&'static str, String)>,
    pub resources: &'static str,
}

/// A unit's name, and its `[X-Fleet]` options.
pub type Entry = (String, String);

/// Machines of three sizes, in three zones. They have room for 50 units each, and a third to spare.
pub fn hosts(count: usize) -> Vec<Host> {
    let mut rng = Rng::with_seed(1);
    let mut hosts = Vec::new();
    for index in 0..count {
        let id = format!("{:032x}", rng.u128(..));
        let zone = format!("z{}", index % 3);
        let disk = if rng.u8(..4) == 0 { "ssd" } else { "hdd" };
        let resources = MACHINE_SIZES[rng.usize(..MACHINE_SIZES.len())];
        hosts.push(Host { id, metadata: vec![("az", zone), ("disk", disk.into())], resources });
    }
    hosts
}

/// The globals, which are the same for every size of cluster.
pub fn globals() -> Vec<Entry> {
    let global =
        |(index, options)| (format!("global{index}.service"), format!("Global=true\n{options}"));
    GLOBALS.into_iter().enumerate().map(global).collect()
}

/// `count` regular units for a cluster of so many machines.
///
/// Half of the machines get an instance of `web@`. The other applications have 2 to 200 units each.
pub fn units(machines: usize, count: usize) -> Vec<Entry> {
    let mut rng = Rng::with_seed(2);
    let mut units = Vec::new();
    for number in 0..machines / 2 {
        let options = "Conflicts=web@*\nSpread=az\nResources=memory=1G cpu=0.5";
        units.push((format!("web@{number}.service"), options.into()));
    }
    let mut application = 0;
    while units.len() < count {
        application += 1;
        units.extend(application_units(application, machines, &mut rng));
    }
    units.truncate(count);
    units
}

/// What sets an application apart from a plain template that reserves resources.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Plain,
    ReservesNothing,
    NeedsSsd,
    InOneZone,
    OnePerMachine,
    SpreadOverZones,
    WithSidecars,
    /// Its units are not instances of a template.
    Standalone,
}

fn application_units(id: u32, machines: usize, rng: &mut Rng) -> Vec<Entry> {
    let memory = 256 << rng.u32(..4);
    let cpu = [0.1, 0.25, 0.5][rng.usize(..3)];
    let resources = format!("Resources=memory={memory}M cpu={cpu}");
    let style = match rng.u8(..10) {
        0 => Style::ReservesNothing,
        1 => Style::NeedsSsd,
        2 => Style::InOneZone,
        3 | 4 => Style::OnePerMachine,
        5 => Style::SpreadOverZones,
        6 => Style::WithSidecars,
        7 | 8 => Style::Plain,
        _ => Style::Standalone,
    };
    let count = rng.usize(2..=200).min(machines / 4);
    let options = match style {
        Style::ReservesNothing => String::new(),
        Style::NeedsSsd => format!("{resources}\nMachineMetadata=disk=ssd"),
        Style::InOneZone => format!("{resources}\nMachineMetadata=az=z{}", rng.u8(..3)),
        Style::OnePerMachine => format!("{resources}\nConflicts=app{id}@*"),
        Style::SpreadOverZones => format!("{resources}\nSpread=az"),
        Style::Plain | Style::WithSidecars | Style::Standalone => resources,
    };

    let mut units = Vec::new();
    for number in 0..count {
        let name = match style {
            Style::Standalone => format!("lone{id}-{number}.service"),
            _ => format!("app{id}@{number}.service"),
        };
        units.push((name, options.clone()));
        if style == Style::WithSidecars {
            let sidecar = format!("side{id}@{number}.service");
            units.push((sidecar, format!("MachineOf=app{id}@%i.service")));
        }
    }
    units
}

/// The whole unit file for these `[X-Fleet]` options.
pub fn text(options: &str) -> String {
    format!("[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\n{options}\n")
}
