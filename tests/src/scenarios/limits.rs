//! Limits, usage and signals, which must hold with cgroups and without. Each check needs hosts `n1` and
//! `n2` with two slots.

use crate::harness::{Cluster, Job, wait_for, wait_until};

const MIB: u64 = 1 << 20;

/// Holds that much memory until the reader of its output goes.
fn hog(mebibytes: u32) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 2>/dev/null")
}

/// A shell function that uses a third of a second of CPU time, however busy the machine is.
const BURN: &str = r#"burn() { sh -c 'until [ $((user + system)) -ge 34 ]; do
    read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/$$/stat; done'; }"#;

/// Field fault 18.
pub fn a_job_that_passes_its_memory_limit_is_told_so(cluster: &Cluster) {
    let script = format!("echo before >&2; {} | await never", hog(300));
    let id = cluster.fairing("submit --mem 100M --output out --error err").sh(script).id();
    let job = cluster.await_state(id, "out_of_memory");
    job.assert_reason("its limit was 100");
    assert!((95 * MIB..320 * MIB).contains(&job.peak_memory), "{job:?}");
    let errors = cluster.read("err");
    let notice = format!("fairing: job {id} {}\n", job.reason.unwrap());
    assert!(errors.starts_with("before\n") && errors.ends_with(&notice), "{errors:?}");
    assert_eq!((errors.matches("fairing").count(), cluster.read("out")), (1, String::new()));

    // No rank is too large alone.
    let together = cluster.fairing("run -n 2 -N 1 --mem 100M").sh(format!("{} | await never", hog(70)));
    together.run().fails().says("its limit was 100").says("its peak");

    let rank = format!("[ $FAIRING_RANK = 0 ] && exec await never; exec {} of=pipe\n", hog(300));
    cluster.write("rank.sh", rank);
    let script = "mkfifo pipe; exec 3<>pipe; fairing run sh rank.sh";
    let id = cluster.fairing("submit -N 2 --mem 100M --output both").sh(script).id();
    let job = cluster.await_state(id, "out_of_memory");
    job.assert_reason(&format!("on {}", job.hosts[1]));
    assert_eq!(cluster.read("both").matches("its limit was 100").count(), 1, "{}", cluster.read("both"));

    // Neither files nor the pages that forks share count against it.
    let within = "head -c 150M /dev/zero >big; held=$(head -c 20M /dev/zero | tr '\\0' x)
        for _ in 1 2 3 4 5 6; do (sleep 0.5; :) & done; wait";
    cluster.fairing("submit --wait --mem 100M").sh(within).ok();
    cluster.await_idle();
}

pub fn usage_is_counted_while_a_job_runs_and_at_its_end(cluster: &Cluster) {
    let work = format!(
        "{BURN}; burn; head -c 8M /dev/zero >data$$; {} | {{ head -c 1 >/dev/null; await $1; }}",
        hog(40)
    );
    cluster.write("work.sh", work);
    let script = "(sh work.sh never &); fairing run -n 2 sh work.sh go";
    let id = cluster.fairing("submit -N 1 -n 2").sh(script).id();
    let has_it_all = |job: &Job| job.cpu_time >= 1.0 && job.peak_memory >= 120 * MIB;
    let running = wait_for("the usage", || Some(cluster.job(id)).filter(has_it_all));
    cluster.touch("go");
    let ended = cluster.await_state(id, "completed");
    assert!(ended.cpu_time >= running.cpu_time && ended.peak_memory < 200 * MIB, "{ended:?}");

    // These are too short for any sample, and pass their cgroups on.
    let task = format!(
        "{BURN}; case $FAIRING_TASK_ID in
            0) until [ -e last ]; do sleep 0.2; done;;
            1) burn;;
            3) {} >/dev/null;;
            5) (dd if=/dev/zero of=written bs=1M count=8; touch wrote; exec sleep 600) & await wrote;;
            8) touch last;;
        esac",
        hog(40)
    );
    let id = cluster.fairing("submit --array 0-8%2 --output /dev/null").sh(task).id();
    cluster.fairing(format!("wait {id}")).ok();
    // Writes to memory are not I/O.
    let is_on_disk = cluster.command("stat").words("-f -c %T .").ok() != "tmpfs\n";
    for job in cluster.tasks(id).iter().filter(|job| job.task != Some(0)) {
        let found = (job.cpu_time > 0.3, job.peak_memory >= 40 * MIB, job.written >= 8 * MIB);
        let task = job.task.unwrap();
        assert_eq!(found, (task == 1, task == 3, task == 5 && is_on_disk), "{job:?}");
        assert!(job.cpu_time > 0.0 && job.cpu_time < 0.6 && job.written < 9 * MIB, "{job:?}");
    }
    cluster.await_idle();
}

/// The state that `ps` would show for each process of the job that has this among its arguments.
pub fn states(cluster: &Cluster, id: u64, argument: &str) -> String {
    let processes = cluster.processes().into_iter();
    let ours = processes
        .filter(|process| process.job == Some(id) && process.arguments.iter().any(|word| word == argument));
    let stat = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    ours.filter_map(|process| stat(process.pid)?.rsplit_once(") ")?.1.chars().next()).collect()
}

pub fn suspending_stops_every_process_of_a_job(cluster: &Cluster) {
    let script = "(setsid sleep 987 &); trap 'touch terminated' TERM; fairing run sleep 987 & wait";
    let id = cluster.fairing("submit -N 2").sh(script).id();
    let await_states = |wanted: &str| wait_until(wanted, || states(cluster, id, "987") == wanted);
    await_states("SSSS");
    for (command, wanted) in
        [("suspend", "TTTT"), ("suspend", "TTTT"), ("resume", "SSSS"), ("suspend", "TTTT")]
    {
        cluster.fairing(format!("{command} {id}")).ok();
        await_states(wanted);
    }
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_state(id, "cancelled");
    assert!(cluster.path("terminated").exists());
    cluster.await_idle();
}

/// Real-time signals queue, so one that is sent twice is counted twice.
pub fn a_signal_reaches_each_process_once(cluster: &Cluster) {
    let counter = "import os, signal as s, sys
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1, 40, 41])
name = os.environ['FAIRING_JOB_ID'] + '.' + os.environ.get('FAIRING_RANK', 'script')
open(name + '.up', 'w')
got = []
while 41 not in got:
    got.append(int(s.sigwait([s.SIGUSR1, 40, 41])))
open(name, 'w').write(str(got))";
    cluster.write("count.py", counter);
    let check = |id: u64, names: &[&str]| {
        names.iter().for_each(|name| cluster.await_file(format!("{id}.{name}.up")));
        for signal in ["USR1", "40", "41"] {
            cluster.fairing(format!("signal {signal} {id}")).ok();
        }
        cluster.await_state(id, "completed");
        names.iter().for_each(|name| assert_eq!(cluster.read(format!("{id}.{name}")), "[10, 40, 41]"));
    };
    let script =
        "trap : USR1 40 41; python3 count.py & fairing run python3 count.py & until wait; do :; done";
    let id = cluster.fairing("submit -N 2").sh(script).id();
    check(id, &["script", "0", "1"]);
    let id = cluster.fairing("submit -N 2 -- fairing run python3 count.py").id();
    check(id, &["0", "1"]);
    let run = cluster.fairing("run -N 2 python3 count.py").spawn();
    check(id + 1, &["0", "1"]);
    run.finish().ok();
    cluster.await_idle();
}

pub fn each_attempt_has_a_temporary_folder_that_goes_with_it(cluster: &Cluster) {
    cluster.fairing("run").sh("mkdir kept; touch kept/file").ok();
    let script = r#"set -ex
        [ "$(stat -c %a.%u "$TMPDIR")" = "700.$(id -u)" ]
        touch "$TMPDIR/mine"
        fairing run sh -c 'echo "$FAIRING_HOST" "$TMPDIR" $(ls "$TMPDIR")' | sort -k3 >ranks
        fairing submit --wait --output child -- sh -c 'echo "$TMPDIR"; tr "\0" "\n" </proc/$$/environ | grep -c ^TMPDIR='
        echo "$TMPDIR" >own
        kept=$PWD/kept; cd "$TMPDIR"; ln -s "$kept" link
        mkdir -p "$(seq -s / 500)"; ln -s "$kept" 1/2/link; chmod 0 1/2 1"#;
    cluster.fairing("submit --wait -N 2").sh(script).ok();
    let (own, ranks, child) = (cluster.read("own"), cluster.read("ranks"), cluster.read("child"));
    let own = own.trim();
    assert_eq!(
        (ranks.matches(own).count(), ranks.matches(&format!("{own} mine\n")).count()),
        (1, 1),
        "{ranks}"
    );
    assert!(!child.contains(own) && child.ends_with("\n1\n"), "{child}");

    // Task 0 keeps the array on its host, so that the others pass their folders on.
    let task = r#"set -e
        [ -z "$(ls -A "$TMPDIR")" ]; [ "$(stat -c %a "$TMPDIR")" = 700 ]; echo "$TMPDIR"
        case $FAIRING_TASK_ID in
            0) await last;;
            1) made=$(stat -c %Z "$TMPDIR"); until [ "$(date +%s)" -gt $((made + 1)) ]; do sleep 0.1; done;;
            3) touch "$TMPDIR/.left";;
            5) chmod 777 "$TMPDIR";;
            7) rmdir "$TMPDIR"; ln -s "$PWD/kept" "$TMPDIR";;
            9) rmdir "$TMPDIR";;
            12) touch last;;
        esac"#;
    cluster.fairing("submit --wait --array 0-12%2 --output folders").sh(task).ok();
    let folders = cluster.read("folders");
    assert_eq!(folders.lines().count(), 13);
    let of_ranks = ranks.lines().filter_map(|line| line.split(' ').nth(1));
    for folder in folders.lines().chain(of_ranks) {
        assert!(std::fs::symlink_metadata(folder).is_err(), "{folder} is left");
    }
    assert!(cluster.path("kept/file").exists());
    cluster.await_idle();
}

/// Field fault 15, with nobody left to start a new keeper.
pub fn a_keeper_that_dies_while_its_agent_is_down_takes_its_jobs_along(cluster: &mut Cluster) {
    let script = "(setsid sleep 987 &); touch $TMPDIR/file up; fairing run -n 1 await never";
    let id = cluster.fairing("submit").sh(script).id();
    cluster.await_file("up");
    let host = cluster.job(id).hosts.remove(0);
    let keeper = cluster.agent(&host).keeper();
    wait_until("the step and the guard", || {
        let processes = cluster.processes();
        let runs = |name: &str| processes.iter().any(|process| process.arguments[0] == name);
        runs("fairing-step") && runs("fairing-guard")
    });
    cluster.agent_mut(&host).kill();
    keeper.signal(crate::harness::Signal::SIGKILL);
    wait_until("the job to be gone", || cluster.traces_of_jobs().is_empty());
    cluster.restart(&host);
    cluster.await_state(id, "lost");
    cluster.await_idle();
}
