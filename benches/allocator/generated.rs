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

/// What a machine offers, or a unit reserves.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// This is in MiB.
    pub memory: u64,
    pub cores: u64,
}

#[derive(Clone, Copy)]
struct Unit {
    size: Size,
    /// The index of its machine.
    machine: usize,
}

/// Whether room is kept for the loss of a machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Headroom {
    None,
    Machine,
}

impl Shape {
    fn machine_size(self, index: usize) -> Size {
        let size = |memory, cores| Size { memory, cores };
        match self {
            Self::Random | Self::Grown => size(65_536, 48),
            Self::Mixed => [size(32_768, 24), size(65_536, 48), size(131_072, 64)][index % 3],
            Self::Tight => size(36_864, 28),
            Self::Shared => size(65_536, 16),
        }
    }
}

#[derive(Clone)]
pub struct Generated {
    machines: Vec<Size>,
    units: Vec<Unit>,
    /// How many times over each core is offered.
    pub cpu_ratio: u64,
}

impl Generated {
    pub fn new(shape: Shape, machines: usize, units: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cpu_ratio = if matches!(shape, Shape::Shared) { 4 } else { 1 };
        let filled = if matches!(shape, Shape::Grown) { machines * 3 / 4 } else { machines };
        let machines = (0..machines).map(|index| shape.machine_size(index)).collect();
        let mut cluster = Self { machines, units: Vec::new(), cpu_ratio };
        while cluster.units.len() < units {
            let size = Size { memory: 512 << rng.u32(..5), cores: 1 << rng.u32(..3) };
            let unit = Unit { size, machine: rng.usize(..filled) };
            if cluster.has_room_for(unit) {
                cluster.units.push(unit);
            }
        }
        cluster
    }

    /// The same cluster with so many cores on offer that only memory can run out.
    pub fn with_ample_cpu(&self) -> Self {
        Self { cpu_ratio: 100, ..self.clone() }
    }

    fn has_room_for(&self, Unit { size, machine }: Unit) -> bool {
        let used = self.used(machine);
        let offered = self.machines[machine];
        // Ganeti refuses an exact fit of memory.
        used.memory + size.memory < offered.memory
            && used.cores + size.cores <= offered.cores * self.cpu_ratio
    }

    fn used(&self, machine: usize) -> Size {
        let mut used = Size::default();
        for unit in self.units.iter().filter(|unit| unit.machine == machine) {
            used.memory += unit.size.memory;
            used.cores += unit.size.cores;
        }
        used
    }

    pub fn unit_text(Size { memory, cores }: Size) -> String {
        format!(
            "[Service]\nExecStart=/bin/true\n[X-Fleet]\nResources=memory={memory}M cpu={cores}\n"
        )
    }

    pub fn snapshot(&self, headroom: Headroom) -> String {
        let machines = self.machines.iter().enumerate().map(|(index, Size { memory, cores })| {
            json!({
                "id": format!("m{index}"),
                "resources": {"memory": format!("{memory}M"), "cpu": cores * self.cpu_ratio},
            })
        });
        let units = self.units.iter().enumerate().map(|(index, Unit { size, machine })| {
            json!({
                "name": format!("u{index}.service"),
                "contents": Self::unit_text(*size),
                "desiredState": "launched",
                "machineID": format!("m{machine}"),
            })
        });
        let snapshot = json!({
            "machines": machines.collect::<Value>(),
            "units": units.collect::<Value>(),
            "headroom": (headroom == Headroom::Machine).then_some("machine"),
        });
        snapshot.to_string()
    }

    /// The same cluster, with its units where a snapshot has them.
    pub fn as_in(&self, snapshot: &str) -> Option<Self> {
        let mut cluster = self.clone();
        let number = |text: &Value| {
            text.as_str()?.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok()
        };
        for unit in serde_json::from_str::<Value>(snapshot).ok()?["units"].as_array()? {
            cluster.units.get_mut(number(&unit["name"])?)?.machine = number(&unit["machineID"])?;
        }
        Some(cluster)
    }

    /// Instances are `sharedfile` and use no spindles, so that only memory and CPU count.
    pub fn ganeti(&self) -> String {
        const GROUP: &str = "00000000-0000-0000-0000-000000000001";
        let mut text = format!("default|{GROUP}|preferred||\n\n");
        for (index, Size { memory, cores }) in self.machines.iter().enumerate() {
            let free = memory - self.used(index).memory;
            let role = if index == 0 { 'M' } else { 'N' };
            text += &format!(
                "m{index}|{memory}|0|{free}|1000000|1000000|{cores}|{role}|{GROUP}|1||N|1|0|1.0\n"
            );
        }
        text += "\n";
        for (index, Unit { size: Size { memory, cores }, machine }) in self.units.iter().enumerate()
        {
            text +=
                &format!("u{index}|{memory}|1024|{cores}|running|Y|m{machine}||sharedfile||0|-\n");
        }
        let specs = "128,1,1024,1,1,0|128,1,1024,1,1,0;262144,64,1048576,16,8,12";
        let policy = format!("{specs}|sharedfile|{}.0|32.0", self.cpu_ratio);
        format!("{text}\n\n|{policy}\ndefault|{policy}\n")
    }
}
