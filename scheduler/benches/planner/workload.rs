//! A made-up cluster with every kind of constraint, the same for the same size.

use fastrand::Rng;

pub struct Host {
    pub id: String,
    pub metadata: Vec<(&'static str, String)>,
    pub resources: &'static str,
}

/// A unit's name, and its `[X-Fleet]` options.
pub type Entry = (String, String);

/// Of three sizes, in three zones. They have room for 50 units each, and a third to spare.
pub fn hosts(count: usize) -> Vec<Host> {
    let mut rng = Rng::with_seed(1);
    let host = |index: usize| Host {
        id: format!("{:032x}", rng.u128(..)),
        metadata: vec![
            ("az", format!("z{}", index % 3)),
            ("disk", if rng.u8(..4) == 0 { "ssd" } else { "hdd" }.into()),
        ],
        resources: ["memory=32G,cpu=16", "memory=64G,cpu=32", "memory=128G,cpu=48"][rng.usize(..3)],
    };
    (0..count).map(host).collect()
}

pub fn globals() -> Vec<Entry> {
    let options = [
        "",
        "Resources=memory=128M",
        "Resources=memory=256M cpu=0.1",
        "MachineMetadata=disk=ssd",
        "Yield=true\nConflicts=web@*",
    ];
    (0..)
        .zip(options)
        .map(|(index, options)| {
            (format!("global{index}.service"), format!("Global=true\n{options}"))
        })
        .collect()
}

/// Half of the machines get one of `web@`. The other templates have 2 to 200 instances each.
pub fn units(machines: usize, count: usize) -> Vec<Entry> {
    let mut rng = Rng::with_seed(2);
    let web = |n| {
        (
            format!("web@{n}.service"),
            "Conflicts=web@*\nSpread=az\nResources=memory=1G cpu=0.5".into(),
        )
    };
    let mut units: Vec<Entry> = (0..machines / 2).map(web).collect();
    let mut template = 0;
    while units.len() < count {
        template += 1;
        let needs = format!(
            "Resources=memory={}M cpu={}",
            256 << rng.u32(..4),
            [0.1, 0.25, 0.5][rng.usize(..3)]
        );
        let (kind, instances) = (rng.u8(..10), rng.usize(2..=200).min(machines / 4));
        let options = match kind {
            0 => String::new(),
            1 => format!("{needs}\nMachineMetadata=disk=ssd"),
            2 => format!("{needs}\nMachineMetadata=az=z{}", rng.u8(..3)),
            3 | 4 => format!("{needs}\nConflicts=app{template}@*"),
            5 => format!("{needs}\nSpread=az"),
            _ => needs,
        };
        for n in 0..instances {
            let name = if kind == 9 {
                format!("lone{template}-{n}.service")
            } else {
                format!("app{template}@{n}.service")
            };
            units.push((name, options.clone()));
            units.extend((kind == 6).then(|| {
                (
                    format!("side{template}@{n}.service"),
                    format!("MachineOf=app{template}@%i.service"),
                )
            }));
        }
    }
    units.truncate(count);
    units
}

pub fn text(options: &str) -> String {
    format!("[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\n{options}\n")
}
