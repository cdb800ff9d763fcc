//! Jobs that each record their own start and end, under random kills, stops, restarts and partitions.
//!
//! `FAIRING_CAMPAIGN_JOBS` sets their number. `FAIRING_SEED` chooses the jobs and faults, but not their timing.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fairing_messages::job::{JobSpec, OutputFiles, Program, Resources};
use fairing_node::client::Client;
use fairing_node::home::Home;
use fairing_tests::harness::{Cluster, Job, Network, Signal, wait_for, wait_until};
use fairing_tests::sim::for_each_seed;
use fastrand::Rng;

const HOSTS: usize = 4;
const SLOTS: u32 = 6;
const SETTINGS: &str = "host_timeout = '2s'\nrerun_timeout = '2s'\nkill_grace = '1s'";
/// A lease with its margin is 4.2 s.
const LONG_FAULT: Duration = Duration::from_secs(5);
/// The kernel holds the lock for as long as any process of an attempt lives.
const SCRIPT: &str = r#"id=$FAIRING_JOB_ID
exec 9> locks/$id
flock -n 9 || echo overlap $id >> log
echo start $id >> log
eval "$1"
echo end $id >> log
exit $((id % 5))
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KilledAgent,
    StoppedAgent,
    KilledKeeper,
    Partition,
}

const FAULTS: [Fault; 4] = [Fault::KilledAgent, Fault::StoppedAgent, Fault::KilledKeeper, Fault::Partition];

fn name(host: usize) -> String {
    format!("n{}", host + 1)
}

fn random_job(cluster: &Cluster, rng: &mut Rng) -> (JobSpec, Program) {
    let (hosts, work) = match rng.u32(..30) {
        0 => (2, "fairing run fairing barrier".into()),
        1 | 2 => (1, format!("sleep {}", rng.u32(1..8))),
        3..15 => (1, format!("sleep 0.{}", rng.u32(..5))),
        _ => (1, String::new()),
    };
    let spec = JobSpec {
        name: "campaign".into(),
        resources: Resources { ranks: hosts, hosts: Some(hosts), ..Resources::default() },
        rerun: rng.bool(),
        files: Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() }),
        ..JobSpec::default()
    };
    let mut program = Program {
        script: Some(std::sync::Arc::new(SCRIPT.into())),
        arguments: vec!["job.sh".into(), work.into()],
        directory: cluster.path("").into(),
        ..Program::default()
    };
    program.environment.push("PATH", format!("{}/bin:/usr/bin:/bin", cluster.root().display()));
    (spec, program)
}

/// Returns each id that was given, with whether its job may be rerun.
fn submit(manager: &Path, jobs: Vec<(JobSpec, Program)>) -> Vec<(u64, bool)> {
    let mut client = wait_for("the manager", || Client::connect(Home::new(manager), drop).ok());
    let submit = |(spec, program): (JobSpec, _)| {
        let rerun = spec.rerun;
        (client.submit(spec, Some(program), false).unwrap().0, rerun)
    };
    jobs.into_iter().map(submit).collect()
}

struct Campaign {
    cluster: Cluster,
    network: Network,
    rng: Rng,
    acknowledged: Vec<(u64, bool)>,
    struck: BTreeMap<Fault, u32>,
    /// The host of each.
    killed_keepers: Vec<String>,
}

impl Campaign {
    fn start(seed: u32) -> Self {
        let mut network = Network::default();
        let cluster = Cluster::start_with(HOSTS as u32, SLOTS, |host| {
            let namespace = network.add();
            let host = if network.members().len() == 1 { host.config(SETTINGS) } else { host };
            // Half of the hosts track their jobs by cgroup, and half as their subreaper.
            if network.members().len() % 2 == 1 {
                host.network_of(&namespace)
            } else {
                host.namespace(&namespace)
            }
        });
        std::fs::create_dir(cluster.path("locks")).unwrap();
        cluster.touch("log");
        let (acknowledged, struck, killed_keepers) = Default::default();
        Self { cluster, network, rng: Rng::with_seed(seed.into()), acknowledged, struck, killed_keepers }
    }

    /// The faults strike while the jobs are being submitted and run.
    fn round(&mut self, jobs: usize, faults: &[(Fault, usize)]) {
        let live = || self.cluster.agent("n1").metrics().get("fairing_jobs_live") as usize;
        wait_until("the queue to shorten", || live() <= jobs * 2);
        let batch = (0..jobs).map(|_| random_job(&self.cluster, &mut self.rng)).collect();
        let manager = self.cluster.agent("n1").folder().to_owned();
        let submitter = std::thread::spawn(move || submit(&manager, batch));
        // These pauses are the faults' own shape, and wait for nothing.
        std::thread::sleep(Duration::from_millis(self.rng.u64(..500)));
        faults.iter().for_each(|&(fault, host)| self.strike(fault, host));
        let brief = Duration::from_millis(self.rng.u64(..600));
        std::thread::sleep(if self.rng.u32(..6) == 0 { LONG_FAULT } else { brief });
        faults.iter().for_each(|&(fault, host)| self.heal(fault, host));
        self.acknowledged.extend(submitter.join().unwrap());
    }

    fn strike(&mut self, fault: Fault, host: usize) {
        *self.struck.entry(fault).or_default() += 1;
        let agent = self.cluster.agent_mut(&name(host));
        match fault {
            Fault::KilledAgent => agent.kill(),
            Fault::StoppedAgent => agent.signal(Signal::SIGSTOP),
            Fault::KilledKeeper => {
                agent.keeper().signal(Signal::SIGKILL);
                self.killed_keepers.push(name(host));
            }
            Fault::Partition => self.network.members()[host].cut(),
        }
    }

    fn heal(&mut self, fault: Fault, host: usize) {
        match fault {
            Fault::KilledAgent => self.cluster.restart(&name(host)),
            Fault::StoppedAgent => self.cluster.agent_mut(&name(host)).signal(Signal::SIGCONT),
            Fault::KilledKeeper => {}
            Fault::Partition => self.network.members()[host].heal(),
        }
    }

    /// Of each host's agent and keeper together, once all are idle after a step.
    fn descriptors(&self) -> Vec<usize> {
        self.cluster.await_up();
        self.cluster.fairing(format!("run -N {HOSTS} fairing barrier")).ok();
        self.cluster.await_idle();
        self.cluster.agents().iter().map(|agent| agent.descriptors()).collect()
    }

    fn judge(&self, jobs: &[Job]) {
        let mut acknowledged = self.acknowledged.clone();
        acknowledged.sort_unstable();
        let jobs: Vec<&Job> = jobs.iter().filter(|job| job.name == "campaign").collect();
        assert!(
            jobs.iter().map(|job| job.id).eq(acknowledged.iter().map(|&(id, _)| id)),
            "ids and jobs differ"
        );

        let (log, mut lines) = (self.cluster.read("log"), BTreeMap::<_, u32>::new());
        log.lines().for_each(|line| *lines.entry(line).or_default() += 1);
        let mut tally = BTreeMap::<_, u32>::new();
        for (job, (id, rerun)) in jobs.into_iter().zip(acknowledged) {
            let [overlaps, starts, ends] = ["overlap", "start", "end"]
                .map(|word| lines.get(format!("{word} {id}").as_str()).copied().unwrap_or(0));
            assert!(
                overlaps == 0 && starts <= if rerun { job.attempt } else { 1 },
                "{starts} starts of {job:?}"
            );
            let is_true = match job.state.as_str() {
                "completed" | "failed" => ends > 0 && job.exit_code == Some((id % 5) as i32),
                "lost" if rerun => job.attempt >= 5,
                "lost" => job.hosts.iter().any(|host| self.killed_keepers.contains(host)),
                _ => false,
            };
            assert!(is_true, "{ends} ends of {job:?}");
            *tally.entry((job.state.as_str(), job.attempt)).or_default() += 1;
        }
        println!("{:?} left these, by state and attempt: {tally:?}", self.struck);
        let lost = tally.get(&("lost", 1)).copied().unwrap_or(0);
        assert!(lost <= self.killed_keepers.len() as u32 * SLOTS, "more were lost than the keepers held");
    }
}

#[test]
fn every_job_ends_once_with_its_own_status_and_leaves_nothing() {
    let jobs =
        std::env::var("FAIRING_CAMPAIGN_JOBS").map_or(400, |jobs| jobs.parse().expect("a number of jobs"));
    let rounds = 12 + jobs / 200;
    for_each_seed(1, |seed| {
        let mut campaign = Campaign::start(seed);
        let descriptors = campaign.descriptors();

        let mut deck = Vec::new();
        // A fifth of the jobs come after the last fault, so that no restart hides what they leak.
        for _ in 0..rounds {
            if deck.len() < 2 {
                deck = (0..HOSTS).flat_map(|host| FAULTS.map(|fault| (fault, host))).collect();
                campaign.rng.shuffle(&mut deck);
            }
            let mut faults = deck.split_off(deck.len() - 2);
            faults.dedup_by_key(|&mut (_, host)| host);
            campaign.round(jobs * 4 / 5 / rounds, &faults);
        }
        let ended_early: Vec<Job> =
            campaign.cluster.jobs().into_iter().filter(|job| job.ended.is_some()).collect();
        while let left @ 1.. = jobs - campaign.acknowledged.len() {
            campaign.round(left.min(200), &[]);
        }
        campaign.cluster.await_idle();

        let all = campaign.cluster.jobs();
        campaign.judge(&all);
        let all: BTreeMap<u64, &Job> = all.iter().map(|job| (job.id, job)).collect();
        let last_word = |job: &Job| (job.state.clone(), job.exit_code, job.attempt, job.ended);
        ended_early.iter().for_each(|early| assert_eq!(last_word(early), last_word(all[&early.id])));
        // Which hosts have a link to each other depends on where steps ran.
        let is_back =
            |now: Vec<usize>| now.iter().zip(&descriptors).all(|(now, before)| *now <= before + HOSTS);
        wait_until(format!("descriptors to return to {descriptors:?}"), || is_back(campaign.descriptors()));
    });
}
