//! Random rollouts, judged by the processes alone.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleet_model::Availability;
use fleet_model::stack::State;
use fleet_scheduler::rollout::Control;

use crate::history::for_random_seeds;
use crate::stage::Stage;
use crate::world::name;

struct Trial {
    stage: Stage,
    rng: Rng,
    count: usize,
    window: usize,
    is_global: bool,
    version: &'static str,
}

impl Trial {
    /// A healthy group, and a rollout that has just been stored.
    fn new(mut rng: Rng) -> Self {
        let machines: Vec<_> =
            (1..=rng.usize(3..7)).map(|n| format!("m{n} az={}", rng.char('a'..='c'))).collect();
        let mut stage = Stage::of(&machines.iter().map(String::as_str).collect::<Vec<_>>());
        let (count, window) = (rng.usize(1..9), rng.usize(1..4));
        let options =
            rng.choice(["", "OnMachineLoss=fence", "OnMachineLoss=fence", "Global=true"]).unwrap();
        let is_global = options == "Global=true";
        let unit = if is_global {
            "unit='web.service.j2'".into()
        } else {
            format!("unit='web@.service.j2';count={count}")
        };
        let update = format!(
            "zone_key='az';canaries={};max_in_flight={window};healthy_deadline=60",
            rng.usize(..3)
        );
        let toml = format!(
            "name='s';[vars];v='v1';x='{options}';[update];{update};[[group]];name='web';{unit}"
        );
        let version = rng.choice(["v2", "v2", "picky", "bad", "hang"]).unwrap();
        stage.hostile.extend(rng.choice(stage.machines()));
        stage.deploy(&toml).apply(&toml, &format!("v={version}"));
        Self { stage, rng, count, window, is_global, version }
    }

    /// A second in which agents lag, writes are lost, and leaders and operators come and go.
    fn stumble(&mut self) {
        let Self { stage, rng, .. } = self;
        stage.seconds += 1;
        for _ in 0..rng.usize(..3) {
            stage.lead(rng.u8(..8) > 0, rng.u8(..8) > 0);
        }
        stage
            .machines()
            .iter()
            .filter(|_| rng.u8(..3) > 0)
            .for_each(|machine| stage.serve(machine));
        match (rng.u8(..60), stage.head("s").rollout.state) {
            (0, _) => stage.change_leader(),
            (1, State::Rolling) => _ = stage.control("s", Control::Pause),
            (0..30, State::Paused) => _ = stage.control("s", Control::Resume),
            // A failure that comes while an operator has paused it waits for the operator.
            (0..3, State::Stalled) if !stage.head("s").rollout.back => {
                _ = stage.control("s", Control::Reverse)
            }
            _ => {}
        }
    }

    fn is_over(&self) -> bool {
        assert!(
            self.stage.seconds < 5_000,
            "it hangs: {:?}\n{:?}\n{:?}",
            self.stage.log,
            self.stage.world.cluster.operations,
            self.stage.head("s")
        );
        let rollout = &self.stage.head("s").rollout;
        self.stage.is_at_rest()
            && (rollout.back || !rollout.state.is_open())
            && rollout.state != State::Paused
    }

    /// The versions that serve each instance.
    fn serving(&self) -> Vec<BTreeSet<&str>> {
        let serving = || self.stage.processes.iter().filter(|(_, process)| process.is_serving());
        let machines = self
            .stage
            .world
            .cluster
            .machines
            .values()
            .filter(|machine| machine.availability != Availability::Drained);
        match self.is_global {
            true => machines
                .map(|machine| {
                    serving()
                        .filter(|((at, _), _)| *at == machine.id)
                        .map(|(_, p)| p.version())
                        .collect()
                })
                .collect(),
            false => (1..=self.count)
                .map(|n| {
                    serving()
                        .filter(|((_, unit), _)| *unit == name(&format!("web@{n}")))
                        .map(|(_, p)| p.version())
                        .collect()
                })
                .collect(),
        }
    }

    fn assert_within_window(&self) {
        let down = self.serving().iter().filter(|versions| versions.is_empty()).count();
        assert!(
            down <= self.window,
            "{down} are down: {:?}\n{:#?}",
            self.stage.log,
            self.stage.head("s")
        );
    }

    fn assert_all_serve(&self, version: &str) {
        assert!(
            self.serving().iter().all(|versions| *versions == [version].into()),
            "{:?} {:#?}",
            self.serving(),
            self.stage.head("s")
        );
    }
}

#[test]
fn each_instance_is_updated_once_in_zone_order_or_all_are_put_back() {
    for_random_seeds(|rng| {
        let mut trial = Trial::new(rng);
        while !trial.is_over() {
            trial.stumble();
            trial.assert_within_window();
        }
        let Trial { stage, version, .. } = &trial;
        let starts: Vec<_> =
            stage.log.iter().filter(|line| line.contains(&format!("={version}:"))).collect();
        let zone = |line: &&String| {
            &stage.world.cluster.machines[&line.split_once(':').unwrap().1.parse().unwrap()]
                .metadata["az"]
        };
        assert!(starts.iter().map(zone).is_sorted(), "{starts:?}");
        assert_eq!(starts.iter().collect::<BTreeSet<_>>().len(), starts.len(), "{starts:?}");
        match stage.head("s").rollout.state {
            State::Done => trial.assert_all_serve(version),
            State::RolledBack if *version != "v2" => trial.assert_all_serve("v1"),
            _ => panic!("{:#?}", stage.head("s")),
        }
    });
}

#[test]
fn no_more_than_the_window_is_down_during_a_drain() {
    for_random_seeds(|rng| {
        let mut trial = Trial::new(rng);
        // A version that fails only where a drain sends it is down by no fault of the window's.
        trial.stage.hostile.clear();
        let (mut wait, machine) =
            (Some(trial.rng.u8(..30)), trial.rng.choice(trial.stage.machines()).unwrap());
        while wait.is_some() || !trial.is_over() {
            if wait == Some(0) {
                trial.stage.drain(machine.as_str());
            }
            wait = wait.and_then(|wait| wait.checked_sub(1));
            trial.stumble();
            trial.assert_within_window();
        }
        if ["v2", "picky"].contains(&trial.version) {
            trial.stage.expect("s", "done", "").wait(5);
            trial.assert_all_serve(trial.version);
        } else {
            trial.stage.wait(5);
            trial.assert_all_serve("v1");
        }
    });
}

#[test]
fn a_rollout_ends_whatever_machine_is_lost_and_is_done_only_if_all_is_updated() {
    for_random_seeds(|rng| {
        let mut trial = Trial::new(rng);
        (0..trial.rng.u8(..30)).for_each(|_| trial.stumble());
        if trial.is_over() {
            return;
        }
        let machine = trial.rng.choice(trial.stage.machines()).unwrap();
        trial.stage.lose(machine.as_str());
        while !trial.is_over() {
            trial.stumble();
        }
        if trial.stage.head("s").rollout.state == State::Done {
            trial.assert_all_serve(trial.version);
        }
    });
}
