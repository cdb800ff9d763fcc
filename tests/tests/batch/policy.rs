//! Queues, limits, resources and dependencies, and what `why` says of each.

use fairing_tests::harness::{Cluster, wait_until};

fn with_rules(hosts: u32, slots: u32, rules: &str) -> Cluster {
    Cluster::start_with(hosts, slots, |host| host.config("memory = '4G'\ngpus = 1").config(rules))
}

/// It runs until the file `go` is there.
fn hold_on(cluster: &Cluster, options: &str) -> u64 {
    let id = cluster.fairing(format!("submit {options}")).sh("await go").id();
    cluster.await_state(id, "running");
    id
}

#[test]
fn queues_have_hosts_users_and_times() {
    let rules = "default_queue = 'short'\ndefault_memory = '100M'
        [queues.short]\nhosts = 'n2'\ndefault_time = '10m'\nmax_time = '1h'
        [queues.closed]\nusers = ['someone']\nprojects = ['moon']
        [projects.moon]";
    let cluster = with_rules(2, 1, rules);
    let id = cluster.fairing("submit --wait -- true").id();
    let row = &cluster.fairing(format!("jobs {id}")).json::<serde_json::Value>()[0];
    let shown = format!("{} {} {} {}", row["queue"], row["hosts"], row["time_limit"], row["memory_per_cpu"]);
    assert_eq!(shown, r#""short" ["n2"] 600.0 104857600"#);
    for (options, complaint) in [
        ("--time 2h", "the queue short allows at most 1h"),
        ("-N 2", "it needs 2 hosts with room for 1 slot, and finds 1"),
        ("--host n1", "no host of the queue short offers slots and is among n1"),
        ("--host n7", "the cluster has no host n7"),
        ("--queue closed", "the queue closed is for other users"),
        ("--queue long", "the cluster has default, closed, short"),
    ] {
        cluster.fairing(format!("submit {options} -- true")).run().complains(complaint);
    }
    cluster.fairing("run --queue closed --project moon -N 2 true").ok();
}

#[test]
fn a_project_is_for_its_members_and_a_label_opens_no_queue() {
    let queue = "queues.closed.projects = ['moon']\n";
    let cluster = with_rules(1, 1, queue);
    let (me, submit) =
        (cluster.shell("id -un").ok(), |options| cluster.fairing(format!("submit {options} -- true")));
    let me = me.trim();
    let labelled = submit("--project anything --hold").id();
    submit("--project moon --queue closed").run().complains("is for other users and projects");

    cluster.reconfigure(format!("{queue}[projects]\nmoon.users = ['{me}']\nmars.users = ['bo']")).ok();
    submit("--project moon --queue closed").ok();
    submit("--project mars").run().complains("not a member of the project mars");
    submit("--project anything").run().complains("has no project \"anything\"");
    cluster.fairing(format!("alter {labelled} --time 5m")).ok();
    cluster.fairing(format!("alter {labelled} --project mars")).run().complains("not a member");
    cluster.shell("sbatch -A mars --wrap true").run().exits(1).says("Invalid account");
    cluster.shell("qsub -P mar -b y true").run().exits(1).says("project \"mar\" does not exist");

    let project = |name, leaf| format!("[{name}]\nshares = 1\nproject = true\n{leaf}\n");
    let tree =
        [project("all", "default = 1"), project("mine", &format!("{me} = 1")), project("theirs", "bo = 1")];
    cluster.write("tree.toml", format!("[lab]\nshares = 1\n{me} = 1\n{}", tree.concat()));
    cluster.fairing("shares set tree.toml").ok();
    cluster.shell("for account in all mine lab root; do sbatch -A $account --wrap true || exit; done").ok();
    submit("--project theirs").run().complains("not a member");
    cluster
        .shell(format!(
            "printf 'name theirs\nacl {me}' >a; printf 'name all\nxacl {me}' >b; qconf -Mprj a -Mprj b"
        ))
        .ok();
    let accounts = cluster.shell(format!("sacctmgr -nPs list user {me} format=account")).ok();
    assert_eq!(accounts, "root\nmine\nmoon\ntheirs\n");
}

#[test]
fn a_misspelt_project_or_load_value_is_a_mistake_in_the_file() {
    let cluster = Cluster::start(1, 1);
    for (file, complaint) in [
        (
            "projects.moon = {}\nqueues.a.projects = ['mon']",
            "line 2: the project \"mon\" is not in [projects]",
        ),
        ("projects.moon = {}\nlimits.projects.mon.slots = 1", "line 2: the project \"mon\""),
        ("load_thresholds.load1 = 4", "line 1: no sensor reports \"load1\""),
        ("[hosts.n1]\nload_thresholds.swap = 4", "line 2: no sensor reports \"swap\""),
    ] {
        cluster.write("site.toml", file);
        cluster.fairing("config check site.toml").run().complains(complaint);
    }
}

#[test]
fn features_and_consumables_steer_jobs_and_impossible_ones_are_refused() {
    let rules = "consumables = { matlab = 1 }\n[hosts.n2]\nfeatures = ['big']\n[hosts.'n[2-3]']\nconsumables = { disk = 10 }";
    let cluster = with_rules(3, 4, rules);
    let host = |options: &str| cluster.fairing(format!("run {options} printenv FAIRING_HOST")).ok();
    assert_eq!(["", "--feature big", "--resource disk=10 --exclude n2"].map(host), ["n1\n", "n2\n", "n3\n"]);
    for (options, complaint) in [
        ("--feature big,small", "has the feature big and has the feature small"),
        ("--resource matlab=2", "it needs 2 of matlab, and the cluster has 1"),
        ("--resource disk=11", "it needs 11 of disk on a host, and the most that one has is 10"),
        ("--resource disk -N 3", "it needs 3 hosts with room for 1 slot, and finds 2"),
        ("--resource octave", "no resource \"octave\""),
        ("-c 4 --mem-per-cpu 2G", "it needs 4 × 2.0 GiB of memory on a host, and the largest has 4.0 GiB"),
    ] {
        cluster.fairing(format!("submit {options} -- true")).run().complains(complaint);
    }
}

#[test]
fn why_names_the_resource_that_is_lacking() {
    let cluster = with_rules(1, 4, "consumables = { matlab = 1 }");
    hold_on(&cluster, "--time 1h --mem 3G --gpus 1 --resource matlab");
    for (options, reason) in [
        ("-n 4", "waiting for 4 free slots, and should start by 2"),
        ("--mem 2G", "waiting for 2.0 GiB of free memory per host, and should"),
        ("--gpus 1", "waiting for 1 free GPU per host"),
        ("--resource matlab", "waiting for enough of matlab to be free"),
        ("--exclusive", "waiting for hosts to itself"),
        ("--begin 2099-01-31T08:00", "waiting for its start time, 2099-01-31 08:00:00"),
    ] {
        let id = cluster.fairing(format!("submit {options} -- true")).id();
        cluster.await_why(id, reason);
        cluster.fairing(format!("cancel {id}")).ok();
    }
}

#[test]
fn short_jobs_backfill_and_the_wide_job_goes_next() {
    let cluster = Cluster::start(2, 2);
    hold_on(&cluster, "--time 1h");
    let [wide, endless] = ["-n 4", ""]
        .map(|options| cluster.fairing(format!("submit {options}")).sh("echo $FAIRING_JOB_ID >> order").id());
    cluster.fairing("run --time 10m true").ok();
    cluster.await_why(endless, &format!("what is free is reserved for job {wide}; a short --time"));
    cluster.touch("go");
    cluster.fairing(format!("wait {endless}")).ok();
    assert_eq!(cluster.read("order"), format!("{wide}\n{endless}\n"));
}

#[test]
fn limits_hold_a_project_back_until_a_reload_raises_them() {
    let cluster =
        Cluster::start_with(1, 4, |host| host.config("limits.projects.default = { slots = 2, jobs = 2 }"));
    cluster
        .fairing("submit --project a -n 3 -- true")
        .run()
        .complains("a may have 2 slots at once, and this needs 3");
    hold_on(&cluster, "--project a -n 2");
    let second = cluster.fairing("submit --project a -- true").id();
    cluster.await_why(second, "waiting because project a may have 2 slots at once, and has 2 slots");
    cluster.fairing("submit --project a -- true").run().complains("may have 2 jobs at once");
    cluster.fairing("run --project b true").ok();
    std::fs::write(cluster.agent("n1").folder().join("config.toml"), "").unwrap();
    cluster.fairing("config reload").ok();
    cluster.await_state(second, "completed");
}

#[test]
fn why_names_the_one_of_a_hosts_consumables_that_is_lacking() {
    let cluster = with_rules(1, 4, "hosts.n1.consumables = { disk = 100, probe = 1, tape = 100 }");
    hold_on(&cluster, "--resource probe");
    let id = cluster.fairing("submit --resource disk=5,probe,tape=5 -- true").id();
    cluster.await_why(id, "enough of probe to be free");
}

#[test]
fn a_host_above_a_load_threshold_takes_no_work() {
    let cluster = Cluster::start(2, 1);
    std::fs::write(
        cluster.agent("n1").folder().join("config.toml"),
        "hosts.n1.load_thresholds.memory_used = 1",
    )
    .unwrap();
    cluster.fairing("config reload").ok();
    wait_until("the alarm", || cluster.hosts()[0].reason.as_deref() == Some("memory_used is above 1"));
    assert_eq!(cluster.fairing("run printenv FAIRING_HOST").ok(), "n2\n");
}

#[test]
fn each_kind_of_dependency_is_settled_across_a_restart() {
    let mut cluster = Cluster::start(1, 4);
    let first = cluster
        .fairing("submit --array 1-3")
        .sh("[ $FAIRING_TASK_ID = 3 ] && await go; [ $FAIRING_TASK_ID != 2 ]")
        .id();
    cluster.fairing(format!("wait {first}.1 {first}.2")).run().exits(1);
    let submit = |cluster: &Cluster, options: &str| {
        cluster.fairing(format!("submit {} -- true", options.replace('%', &first.to_string())))
    };
    submit(&cluster, "--array 1-4 --after-each %").run().complains("to have every index of this one");
    submit(&cluster, "--after %.9").run().complains("has no task 9");
    let early = ["--after %", "--after-failure %", "--after-any %", "--after %.3", "--after-failure %.3"]
        .map(|options| submit(&cluster, options).id());
    submit(&cluster, "--array 1-4000000 --after-each %,7,8,9,10").run().complains("at most 16000000");
    let by_task = submit(&cluster, "--array 1-3 --after-each % --hold").id();
    cluster.restart("n1");
    let late = submit(&cluster, "--array 1-3 --after-each %").id();
    cluster.fairing(format!("wait {late}.1")).ok();
    cluster.await_why(late, &format!("job {late}.[3]: waiting for the matching tasks of job {first}"));

    cluster.touch("go");
    for (id, state) in
        early.into_iter().zip(["cancelled", "completed", "completed", "completed", "cancelled"])
    {
        cluster.await_state(id, state);
    }
    cluster.job(early[4]).assert_reason(&format!("because job {first}.3 did not fail"));
    cluster.restart("n1");
    submit(&cluster, "--array 1-4 --after-each %").run().complains("to have every index of this one");
    submit(&cluster, "--after %.9").run().complains("has no task 9");
    cluster.fairing(format!("release {by_task}")).ok();
    for id in [by_task, late, submit(&cluster, "--array 1-3 --after-each %").id()] {
        cluster
            .fairing(format!("wait {id}"))
            .run()
            .complains(&format!("1 of 3 tasks of job {id} did not succeed; the first, {id}.2"));
    }
}

#[test]
fn a_waiting_job_can_be_altered_and_a_running_one_requeued() {
    let mut cluster = Cluster::start(1, 2);
    let running = cluster.fairing("submit --output out").sh("echo run; await go").id();
    let waiting = cluster.fairing("submit -n 2 -- true").id();
    wait_until("the first run", || cluster.path("out").exists() && cluster.read("out") == "run\n");
    cluster.fairing(format!("alter {running} --time 1h")).run().complains("nothing left that is waiting");
    cluster.fairing(format!("alter {waiting} --array-limit 2")).run().complains("only an array");
    cluster.fairing(format!("alter {waiting}")).run().complains("name something to change");
    cluster.fairing(format!("alter {waiting} -n 3")).run().complains("can never be met");
    cluster.fairing(format!("alter {waiting} --name other --begin 1h -n 1")).ok();
    cluster.restart("n1");
    cluster.fairing(format!("alter {waiting} --begin 1ms")).ok();
    assert_eq!(cluster.await_state(waiting, "completed").name, "other");

    cluster.fairing(format!("requeue {running}")).ok();
    wait_until("the second run", || cluster.read("out") == "run\nrun\n");
    cluster.touch("go");
    assert_eq!(cluster.await_state(running, "completed").attempt, 2);
}

#[test]
fn steps_take_turns_on_their_jobs_slots_even_across_a_restart() {
    let mut cluster = Cluster::start(2, 1);
    let script = "
        for n in 1 2; do fairing run -n 1 sh -c 'touch up.$FAIRING_HOST; await go; touch down.$FAIRING_HOST' & done
        await up.n1; await up.n2
        fairing run --overlap -N 2 true; fairing run --overlap --host n2 fairing run --host n1 touch overlapped
        await restarted; fairing run sh -c 'ls down.$FAIRING_HOST' 2> notice; wait";
    let id = cluster.fairing("submit -n 2 --output out").sh(script).id();
    cluster.await_file("overlapped");
    cluster.restart("n1");
    cluster.touch("restarted");
    wait_until("the step to wait", || {
        cluster.path("notice").exists() && cluster.read("notice").contains("to leave room")
    });
    cluster.touch("go");
    cluster.await_state(id, "completed");
    assert!(cluster.read("out").contains("down.n1\n") && cluster.read("out").contains("down.n2\n"));
    cluster.await_idle();
}
