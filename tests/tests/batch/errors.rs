//! Each mistake gets one clear message, and a status that is not 0.

use std::net::TcpListener;

use fairing_tests::harness::{Cluster, Command, Sandbox, Signal};

fn newcomer(sandbox: &Sandbox, options: &str) -> Command {
    sandbox.fairing(format!("agent --dir new --listen 127.0.0.1:0 --metrics 127.0.0.1:0 {options}"))
}

#[test]
fn every_commands_help_has_an_example() {
    let (sandbox, mut to_visit, mut seen) = (Sandbox::default(), vec![String::new()], 0);
    while let Some(command) = to_visit.pop() {
        let help = sandbox.fairing(format!("{command} --help")).ok();
        assert!(command.is_empty() || help.contains("Example: "), "fairing{command}");
        let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|&name| name != "help");
        to_visit.extend(names.map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 30);
}

#[test]
fn a_missing_program() {
    let cluster = Cluster::start(1, 2);
    cluster.fairing("run -n 2 nonesuch").run().exits(127).complains("nonesuch: command not found");
    cluster.write("data", "");
    cluster.fairing("run ./data").run().exits(126).complains("cannot run ./data: Permission denied");
    cluster.fairing("submit --wait -- nonesuch").run().exits(127).says("nonesuch: command not found");
    cluster.fairing("submit nonesuch.sh").run().complains("cannot read the script nonesuch.sh");
    cluster.fairing("submit /bin/true").run().complains("put `--` before it");
    cluster.await_idle();
}

#[test]
fn a_request_that_no_host_could_ever_meet() {
    let cluster = Cluster::start_with(2, 2, |host| host.config("memory = '1G'"));
    for (options, cause) in [
        ("-n 5", "room for 4"),
        ("-N 3", "it needs 3 hosts"),
        ("-c 3", "the largest host has 2"),
        ("--mem 2G", "the largest has 1.0 GiB"),
        ("--gpus 1", "1 GPU"),
        ("-N 2 -n 1", "raise -n or lower -N"),
        ("--queue fast", "there is no queue \"fast\""),
    ] {
        for command in ["run", "submit"] {
            cluster.fairing(format!("{command} {options} -- true")).run().complains(cause);
        }
    }
    assert!(cluster.jobs().is_empty());
}

#[test]
fn a_job_that_does_not_exist() {
    let cluster = Cluster::start(1, 1);
    for command in ["jobs", "wait", "cancel", "hold", "release", "logs", "why"] {
        cluster.fairing(format!("{command} 99")).run().complains("there is no job 99");
    }
    cluster.fairing("submit --after 99 -- true").run().complains("there is no job 99");
}

#[test]
fn a_bad_token() {
    let (cluster, stranger) = (Cluster::start(1, 1), Cluster::start(1, 1));
    let join = |name: &str, token: &str| {
        cluster.write("token", token);
        newcomer(&cluster, &format!("--name {name} --join token")).run()
    };
    let [token, foreign] = [&cluster, &stranger].map(|cluster| cluster.fairing("token").ok());
    let with_foreign_field = |index: usize| {
        let mut fields: Vec<&str> = token.split('/').collect();
        fields[index] = foreign.split('/').nth(index).unwrap();
        fields.join("/")
    };
    join("n2", "nonsense").complains("does not hold a join token");
    join("n2", &token[..token.len() - 5]).complains("does not hold a join token");
    join("n2", &with_foreign_field(2)).complains("is not the cluster that made this token");
    join("n2", &with_foreign_field(4)).complains("does not know this token");
    join("n1", &token).complains("already has a host named n1");
    join("n2", &cluster.fairing("token --expires 1ms").ok()).complains("the token has expired");
    newcomer(&cluster, "--join nonesuch").run().complains("cannot read nonesuch");
    assert_eq!(cluster.hosts().len(), 1);
}

#[test]
fn a_token_that_is_used_up() {
    let cluster = Cluster::start(2, 1);
    let token = cluster.agent("n2").folder().join("token");
    newcomer(&cluster, "--name n3 --join").arg(token).run().complains("the token is used up");
}

#[test]
fn a_port_in_use() {
    let (sandbox, taken) = (Sandbox::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap();
    for (option, other) in [("--listen", "--metrics"), ("--metrics", "--listen")] {
        let agent = sandbox.fairing(format!("agent --dir new {option} {taken} {other} 127.0.0.1:0"));
        agent.run().complains(&format!("cannot listen on {taken}")).says(option);
    }
}

#[test]
fn a_second_agent_on_one_folder() {
    let cluster = Cluster::start(1, 1);
    let second = cluster.fairing("agent --listen 127.0.0.1:0 --metrics 127.0.0.1:0");
    second.run().complains("another agent is already running");
    cluster.fairing("run true").ok();
}

#[test]
fn a_bad_configuration_file() {
    let sandbox = Sandbox::default();
    sandbox.write("bad.toml", "slots = 2\nslotz = 3\n");
    newcomer(&sandbox, "--config bad.toml").run().complains("bad.toml, line 2: unknown field `slotz`");
}

#[test]
fn an_agent_that_does_not_answer() {
    let mut cluster = Cluster::start(1, 1);
    cluster.agent_mut("n1").signal(Signal::SIGSTOP);
    cluster.fairing("run touch ran").run().complains("no agent answers in");
    cluster.agent_mut("n1").kill();
    for command in ["run touch ran", "submit -- touch ran", "jobs", "hosts"] {
        cluster.fairing(command).run().complains("no agent answers in").says("start `fairing agent`");
    }
    assert!(!cluster.path("ran").exists(), "work must not land on a private cluster instead");
}

#[test]
fn a_manager_that_does_not_answer() {
    let mut cluster = Cluster::start(2, 1);
    cluster.agent_mut("n1").stop();
    cluster.fairing_on("n2", "jobs").run().complains("the manager");
}

#[test]
fn a_collective_outside_a_step() {
    let sandbox = Sandbox::default();
    for command in ["barrier", "gather x"] {
        sandbox.fairing(command).run().complains("only inside a step");
    }
}

#[test]
fn mistakes_about_tasks_steps_and_interpreters() {
    let cluster = Cluster::start(1, 1);
    cluster.fairing("submit --hold --array 1-3 -- true").id();
    cluster.fairing("cancel 1").ok();
    cluster.fairing("cancel 1.2").ok();
    cluster.fairing("cancel 1.77").run().complains("job 1 has no task 77");
    cluster.fairing("logs 1.2").run().complains("never started: cancelled");
    cluster.fairing("run true").env("FAIRING_JOB_ID", "1").run().complains("FAIRING_JOB_ID names job 1");
    cluster.fairing("run fairing run -n 2 true").run().fails().says("the job has room for 1");
    cluster.command("sh").arg("-c").arg("echo '#!/nonesuch' > script; chmod +x script").ok();
    cluster.fairing("run ./script").run().exits(127).complains("the interpreter that it names");
}
