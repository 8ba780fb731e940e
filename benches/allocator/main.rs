//! `fleetctl rebalance` and `capacity` against Ganeti's `hbal` and `hspace`, on the same clusters.
//!
//! Times are of whole processes. Scores are hbal's, for both sides; lower is better.

mod generated;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use generated::{Generated, Headroom, SHAPES, Shape, Size};
use serde_json::Value;

const PROBE: Size = Size { memory: 4_096, cores: 2 };

fn main() -> Result<()> {
    let seeds = std::env::var("BENCH_SEEDS").map_or(Ok(5), |count| count.parse())?;
    let folder = tempfile::tempdir()?;
    let bench = Bench(folder.path());
    println!("16 machines, 140 units: ours has as many moves as hbal took");
    println!(
        "shape   seed  before    hbal moves    time    ours moves    time  score  speed  unweighted"
    );
    for shape in SHAPES {
        (0..seeds).try_for_each(|seed| bench.balance(shape, seed))?;
    }
    println!("\n100 machines, 1,000 units: one move of hbal's, and our whole plan");
    SHAPES.into_iter().try_for_each(|shape| bench.balance_large(shape))?;
    println!("\n16 machines, 140 units: further units of 4G and 2 cores");
    println!(
        "shape   seed  hspace    ours | with N+1: hspace    ours | and ample CPU: hspace    ours"
    );
    for shape in SHAPES {
        (0..seeds).try_for_each(|seed| bench.fill(shape, seed))?;
    }
    Ok(())
}

/// Runs the programs in a scratch folder.
struct Bench<'a>(&'a Path);

/// How fleetctl has fared on one cluster.
struct Rebalanced {
    score: f64,
    moves: usize,
    time: Duration,
}

/// Reads the word that follows the label.
fn after<T: std::str::FromStr>(text: &str, label: &str) -> Result<T> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.and_then(|word| word.trim_end_matches(',').parse().ok())
        .with_context(|| format!("no {label:?} in:\n{text}"))
}

impl Bench<'_> {
    fn run(&self, program: &str, arguments: &str) -> Result<(String, Duration)> {
        let start = Instant::now();
        let output = Command::new(program).args(arguments.split(' ')).current_dir(self.0).output();
        let time = start.elapsed();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok((String::from_utf8(output.stdout)?, time))
    }

    fn fleetctl(&self, arguments: &str) -> Result<(Value, Duration)> {
        let (json, time) =
            self.run(env!("CARGO_BIN_EXE_fleetctl"), &format!("{arguments} --json"))?;
        Ok((serde_json::from_str(&json)?, time))
    }

    fn write(&self, cluster: &Generated, headroom: Headroom) -> Result<()> {
        fs::write(self.0.join("ours.json"), cluster.snapshot(headroom))?;
        Ok(fs::write(self.0.join("theirs.txt"), cluster.ganeti())?)
    }

    fn score(&self, cluster: &Generated) -> Result<f64> {
        fs::write(self.0.join("scored.txt"), cluster.ganeti())?;
        after(&self.run("hbal", "-t scored.txt --ignore-dynu -e 1000000")?.0, "initial score ")
    }

    fn rebalance(&self, cluster: &Generated, flags: &str) -> Result<Rebalanced> {
        let (plan, time) =
            self.fleetctl(&format!("rebalance --snapshot ours.json --save next.json{flags}"))?;
        let result = cluster.as_in(&fs::read_to_string(self.0.join("next.json"))?);
        let moves = plan["steps"].as_array().context("the plan has no steps")?.len();
        let score = self.score(&result.context("the saved snapshot is not the cluster")?)?;
        Ok(Rebalanced { score, moves, time })
    }

    fn balance(&self, shape: Shape, seed: u64) -> Result<()> {
        let cluster = Generated::new(shape, 16, 140, seed);
        self.write(&cluster, Headroom::None)?;
        let (output, their_time) = self.run("hbal", "-t theirs.txt --ignore-dynu")?;
        let theirs: f64 =
            after(output.split_once("improved from").context("hbal did nothing")?.1, " to ")?;
        let their_moves: usize = after(&output, "Solution length=")?;
        let limit = format!(" --max-moves {their_moves}");
        let unweighted = self.rebalance(&cluster, &limit)?.score;
        // hbal takes this weight from the cluster's policy.
        let Rebalanced { score: ours, moves, time } =
            self.rebalance(&cluster, &format!("{limit} --cpu-weight {}", cluster.cpu_ratio))?;
        println!(
            "{:<7} {seed:>4} {:>7.4} {theirs:>7.4} {their_moves:>5} {their_time:>7.2?} {ours:>7.4} {moves:>5} {time:>7.1?} {:>5.2}x {:>5.0}x {:>10.2}x",
            format!("{shape:?}"),
            self.score(&cluster)?,
            ours / theirs,
            their_time.div_duration_f64(time),
            unweighted / theirs,
        );
        Ok(())
    }

    fn balance_large(&self, shape: Shape) -> Result<()> {
        let cluster = Generated::new(shape, 100, 1_000, 0);
        self.write(&cluster, Headroom::None)?;
        let (_, their_time) = self.run("hbal", "-t theirs.txt --ignore-dynu -l 1")?;
        let Rebalanced { score: ours, moves, time } = self.rebalance(&cluster, "")?;
        let before = self.score(&cluster)?;
        let shape = format!("{shape:?}");
        println!(
            "{shape:<7} hbal {their_time:.1?}; ours {time:.0?} for {moves} moves, from {before:.4} to {ours:.4}"
        );
        Ok(())
    }

    fn fill(&self, shape: Shape, seed: u64) -> Result<()> {
        let cluster = Generated::new(shape, 16, 140, seed);
        fs::write(self.0.join("probe@.service"), Generated::unit_text(PROBE))?;
        let count = |cluster: &Generated, headroom: Headroom| {
            self.write(cluster, headroom)?;
            let checks = match headroom {
                Headroom::Machine => "--accept-existing-errors",
                Headroom::None => "--no-capacity-checks",
            };
            let Size { memory, cores } = PROBE;
            // A size that the policy refuses skips the tiered pass, which takes minutes and is not compared.
            let flags = format!(
                "-t theirs.txt --machine-readable --disk-template sharedfile --spindle-use 0 --standard-alloc 1024,{memory},{cores} --tiered-alloc 1,1,1 {checks}"
            );
            let theirs: u64 = after(&self.run("hspace", &flags)?.0, "HTS_ALLOC_INSTANCES=")?;
            let ours =
                self.fleetctl("capacity probe@.service --snapshot ours.json")?.0["fits"].as_u64();
            anyhow::Ok(format!("{theirs:>7} {:>7}", ours.context("no count")?))
        };
        println!(
            "{:<7} {seed:>4} {} |          {} |               {}",
            format!("{shape:?}"),
            count(&cluster, Headroom::None)?,
            count(&cluster, Headroom::Machine)?,
            // hspace keeps no CPU for a failure, so the rules are the same only where that cannot run out.
            count(&cluster.with_ample_cpu(), Headroom::Machine)?,
        );
        Ok(())
    }
}
