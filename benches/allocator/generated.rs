//! Seeded clusters, written both as our snapshots and in the text format of Ganeti's tools.

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Equal machines, filled at random.
    Random,
    /// The same, after a quarter have been added empty.
    Grown,
    /// Machines of three sizes.
    Mixed,
    /// Small machines, nearly full.
    Tight,
    /// Each core is offered four times over, which makes hbal weigh CPU four times as much.
    Shared,
}

pub const SHAPES: [Shape; 5] =
    [Shape::Random, Shape::Grown, Shape::Mixed, Shape::Tight, Shape::Shared];

/// MiB and cores.
pub type Size = (u64, u64);

#[derive(Clone)]
pub struct Generated {
    machines: Vec<Size>,
    /// Each with its machine.
    units: Vec<(Size, usize)>,
    cpu_ratio: u64,
}

impl Generated {
    pub fn new(shape: Shape, machines: usize, units: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let size = |index: usize| match shape {
            Shape::Random | Shape::Grown => (65_536, 48),
            Shape::Mixed => [(32_768, 24), (65_536, 48), (131_072, 64)][index % 3],
            Shape::Tight => (36_864, 28),
            Shape::Shared => (65_536, 16),
        };
        let cpu_ratio = if matches!(shape, Shape::Shared) { 4 } else { 1 };
        let filled = if matches!(shape, Shape::Grown) { machines * 3 / 4 } else { machines };
        let mut cluster =
            Self { machines: (0..machines).map(size).collect(), units: Vec::new(), cpu_ratio };
        while cluster.units.len() < units {
            let (unit, machine) = ((512 << rng.u32(..5), 1 << rng.u32(..3)), rng.usize(..filled));
            let (used, (memory, cores)) = (cluster.used(machine), cluster.machines[machine]);
            // Ganeti refuses an exact fit of memory.
            if used.0 + unit.0 < memory && used.1 + unit.1 <= cores * cpu_ratio {
                cluster.units.push((unit, machine));
            }
        }
        cluster
    }

    fn used(&self, machine: usize) -> Size {
        let here = self.units.iter().filter(|(_, on)| *on == machine);
        here.fold((0, 0), |sum, (size, _)| (sum.0 + size.0, sum.1 + size.1))
    }

    pub fn unit_text((memory, cores): Size) -> String {
        format!(
            "[Service]\nExecStart=/bin/true\n[X-Fleet]\nResources=memory={memory}M cpu={cores}\n"
        )
    }

    pub fn snapshot(&self, headroom: bool) -> String {
        let machines = self.machines.iter().enumerate().map(|(index, (memory, cores))| {
            json!({
                "id": format!("m{index}"),
                "resources": {"memory": format!("{memory}M"), "cpu": cores * self.cpu_ratio},
            })
        });
        let units = self.units.iter().enumerate().map(|(index, (size, machine))| {
            json!({
                "name": format!("u{index}.service"),
                "contents": Self::unit_text(*size),
                "desiredState": "launched",
                "machineID": format!("m{machine}"),
            })
        });
        let (machines, units) = (machines.collect::<Value>(), units.collect::<Value>());
        json!({"machines": machines, "units": units, "headroom": headroom.then_some("machine")})
            .to_string()
    }

    /// The same cluster, with its units where a snapshot has them.
    pub fn as_in(&self, snapshot: &str) -> Option<Self> {
        let mut cluster = self.clone();
        let number = |text: &Value| {
            text.as_str()?.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok()
        };
        for unit in serde_json::from_str::<Value>(snapshot).ok()?["units"].as_array()? {
            cluster.units.get_mut(number(&unit["name"])?)?.1 = number(&unit["machineID"])?;
        }
        Some(cluster)
    }

    /// Instances are `sharedfile` and use no spindles, so that only memory and CPU count.
    pub fn ganeti(&self) -> String {
        const GROUP: &str = "00000000-0000-0000-0000-000000000001";
        let mut text = format!("default|{GROUP}|preferred||\n\n");
        for (index, (memory, cores)) in self.machines.iter().enumerate() {
            let (free, role) = (memory - self.used(index).0, if index == 0 { 'M' } else { 'N' });
            text += &format!(
                "m{index}|{memory}|0|{free}|1000000|1000000|{cores}|{role}|{GROUP}|1||N|1|0|1.0\n"
            );
        }
        text += "\n";
        for (index, ((memory, cores), machine)) in self.units.iter().enumerate() {
            text +=
                &format!("u{index}|{memory}|1024|{cores}|running|Y|m{machine}||sharedfile||0|-\n");
        }
        let specs = "128,1,1024,1,1,0|128,1,1024,1,1,0;262144,64,1048576,16,8,12";
        let policy = format!("{specs}|sharedfile|{}.0|32.0", self.cpu_ratio);
        format!("{text}\n\n|{policy}\ndefault|{policy}\n")
    }
}
