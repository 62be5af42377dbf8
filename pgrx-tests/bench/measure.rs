//! Runs a workload's contenders in turns, and checks what each has loaded.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::contenders::Contender;
use crate::processes::ProcessTree;
use crate::rig::Rig;
use crate::workloads::Workload;

const MEMORY_SAMPLING_INTERVAL: Duration = Duration::from_millis(10);

/// The cost of one load.
#[derive(Clone, Copy)]
pub struct Cost {
    pub wall: Duration,
    pub production_cpu: Duration,
    pub dev_cpu: Duration,
    pub peak_kilobytes: u64,
}

/// For each contender, the median times and the highest peak of all rounds.
pub fn compete(rig: &Rig, workload: &Workload, rounds: usize) -> Vec<Cost> {
    let contenders = &workload.contenders;
    let mut expected = HashMap::new();
    let mut costs = vec![Vec::new(); contenders.len()];
    for round in 0..rounds {
        // Each round starts one further on, so that nobody always follows the same state.
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let contender = &contenders[index];
            let cost = measure(rig, contender, workload.repeats);
            eprintln!("  round {}: {} took {:.3?}", round + 1, contender.name, cost.wall);
            costs[index].push(cost);

            let table = &contender.table;
            let original = expected.entry(table).or_insert_with(|| rig.production.checksum(table));
            assert_eq!(&rig.dev.checksum(table), original, "{} loaded other rows", contender.name);
            rig.dev.execute(workload.reset.as_ref().unwrap_or(&format!("TRUNCATE {table}")));
        }
    }
    costs.iter().map(|costs| summarise(costs)).collect()
}

fn measure(rig: &Rig, contender: &Contender, repeats: u32) -> Cost {
    for (database, processes) in
        [(&rig.production, &rig.production_processes), (&rig.dev, &rig.dev_processes)]
    {
        processes.wait_for_rest();
        database.execute("CHECKPOINT");
    }
    let session = rig.connect_to_dev();
    if repeats > 1 {
        (contender.load)(&session);
    }
    let (production_before, dev_before) =
        (rig.production_processes.cpu_time(), rig.dev_processes.cpu_time());
    let (wall, peak_kilobytes) = with_peak_memory(&rig.dev_processes, || {
        let started = Instant::now();
        (0..repeats).for_each(|_| (contender.load)(&session));
        started.elapsed()
    });
    Cost {
        wall: wall / repeats,
        production_cpu: rig.production_processes.cpu_time().saturating_sub(production_before)
            / repeats,
        dev_cpu: rig.dev_processes.cpu_time().saturating_sub(dev_before) / repeats,
        peak_kilobytes,
    }
}

fn with_peak_memory<T>(processes: &ProcessTree, work: impl FnOnce() -> T) -> (T, u64) {
    thread::scope(|scope| {
        // Dropping the sender ends the sampler, also when `work` panics.
        let (working, done) = mpsc::channel::<()>();
        let sampler = scope.spawn(move || {
            let mut peak = 0;
            while done.recv_timeout(MEMORY_SAMPLING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(processes.private_kilobytes());
            }
            peak.max(processes.private_kilobytes())
        });
        let result = work();
        drop(working);
        (result, sampler.join().unwrap())
    })
}

fn summarise(costs: &[Cost]) -> Cost {
    let median = |time: fn(&Cost) -> Duration| {
        let mut times: Vec<Duration> = costs.iter().map(time).collect();
        times.sort();
        (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
    };
    Cost {
        wall: median(|cost| cost.wall),
        production_cpu: median(|cost| cost.production_cpu),
        dev_cpu: median(|cost| cost.dev_cpu),
        peak_kilobytes: costs.iter().map(|cost| cost.peak_kilobytes).max().unwrap_or_default(),
    }
}
