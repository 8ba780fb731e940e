//! The memory of the real daemons, and what each kind of process has had of the cores.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_lab::{Host, cpu_time, memory_mib};

use crate::testbed::{INTERVAL, Testbed, until};

/// Every daemon and worker has a resync in this time.
const IDLE: Duration = Duration::from_secs(60);
const QUIET_SAMPLE: Duration = Duration::from_secs(2);
/// Heartbeats alone take less than this, and one daemon that plans takes more.
const MOST_CORES_WHEN_QUIET: f64 = 0.6;

pub fn memory(host: &Host, field: &str) -> Result<f64> {
    memory_mib(pid_of(host, "fleet.service")?, field)
}

fn pid_of(host: &Host, service: &str) -> Result<u32> {
    host.main_process(service).with_context(|| format!("{service} has ended on {}", host.name))
}

pub fn print_memory(testbed: &Testbed, when: &str) -> Result<()> {
    println!("Memory {when}, in MiB");
    for host in &testbed.lab.hosts {
        let [now, peak] = [memory(host, "VmRSS:")?, memory(host, "VmHWM:")?];
        print!("  {}: fleetd {now:.0}, at its peak {peak:.0}", host.name);
        if let Some(etcd) = host.main_process("fleet-etcd.service") {
            print!("; etcd {:.0}", memory_mib(etcd, "VmRSS:")?);
        }
        println!();
    }
    Ok(())
}

/// The CPU time so far, summed over the processes of each kind.
pub struct CpuTimes {
    etcd: Duration,
    control_daemons: Duration,
    simulated_workers: Duration,
}

impl CpuTimes {
    pub fn read(testbed: &Testbed) -> Result<Self> {
        let of_service = |service| {
            let hosts = testbed.control_hosts().iter();
            hosts.map(|host| cpu_time(pid_of(host, service)?)).sum::<Result<Duration>>()
        };
        let workers = testbed.machine_processes.iter().map(|process| cpu_time(process.0.id()));
        Ok(Self {
            etcd: of_service("fleet-etcd.service")?,
            control_daemons: of_service("fleet.service")?,
            simulated_workers: workers.sum::<Result<_>>()?,
        })
    }

    /// Prints what has been used since these were read.
    pub fn print_since(&self, testbed: &Testbed) -> Result<()> {
        let now = Self::read(testbed)?;
        println!(
            "  CPU: etcd {:.1?}, control daemons {:.1?}, simulated workers {:.1?}",
            now.etcd - self.etcd,
            now.control_daemons - self.control_daemons,
            now.simulated_workers - self.simulated_workers,
        );
        testbed.observed().print_warnings();
        Ok(())
    }
}

/// Waits until the control daemons have done the work of a change. Those that stand by begin late.
pub fn await_quiet(testbed: &Testbed) -> Result<()> {
    sleep(INTERVAL);
    until(|| {
        let before = CpuTimes::read(testbed)?.control_daemons;
        sleep(QUIET_SAMPLE);
        let used = CpuTimes::read(testbed)?.control_daemons - before;
        Ok(used.div_duration_f64(QUIET_SAMPLE) < MOST_CORES_WHEN_QUIET)
    })
}

pub fn print_idle(testbed: &Testbed) -> Result<()> {
    sleep(INTERVAL);
    println!("Idle for {IDLE:?}");
    let cpu = CpuTimes::read(testbed)?;
    sleep(IDLE);
    cpu.print_since(testbed)
}
