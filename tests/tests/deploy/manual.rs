//! The commands of `docs/deploy.md`, read from the page. `machine.sh` says what is real and what is not.

use fairing_tests::harness::Toolchain::OpenMpi;
use fairing_tests::harness::{
    Command, Findings, Network, Running, Sandbox, build_packages, documented_commands, mpi_turn, source_path,
    wait_until,
};

/// Prints the hosts that Prometheus has scraped.
const SCRAPED: &str = "promtool query instant http://127.0.0.1:9090 'up{job=\"fairing\"} == 1'";

struct Site {
    /// The process that holds each machine's namespaces.
    machines: Vec<Running>,
    sandbox: Sandbox,
    _network: Network,
}

impl Site {
    fn of(machines: u8) -> Self {
        let (mut network, sandbox) = (Network::default(), Sandbox::default());
        let start = |number: u8| {
            let unshare = network.add().command(&sandbox).words("unshare --mount --uts bash");
            let mut machine =
                unshare.arg(source_path("tests/deploy/machine.sh")).arg(number.to_string()).spawn();
            machine.await_lines("ready", 1);
            machine
        };
        Self { machines: (1..=machines).map(start).collect(), sandbox, _network: network }
    }

    /// In root's shell and home.
    fn on(&self, number: usize, script: &str) -> Command {
        let enter = format!("--mount --uts --net --target {}", self.machines[number - 1].pid());
        let home = self.sandbox.path(format!("10.0.0.{number}"));
        let shell =
            self.sandbox.command("nsenter").words(enter).words("bash -ec").arg(format!("cd; {script}"));
        shell.env("HOME", home).env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin")
    }
}

#[test]
fn three_commands_on_each_host_give_a_cluster_with_prometheus() {
    let site = Site::of(3);
    let [package, dialects] = build_packages(&site.sandbox);
    site.on(1, "mv \"$0\" .").arg(package).ok();
    let hosts = documented_commands("Three hosts with Prometheus");
    assert!(hosts.len() == 3 && hosts.iter().all(|commands| commands.len() <= 3), "{hosts:?}");
    for (commands, number) in hosts.iter().zip(1..) {
        commands.iter().for_each(|command| _ = site.on(number, command).input("y\n").ok());
    }

    assert_eq!(site.on(1, "fairing run -N 3 hostname").run().exits(0).sorted_lines(), ["n1", "n2", "n3"]);
    let turn = mpi_turn();
    let mpi = site
        .on(1, "unset UCX_NET_DEVICES FI_TCP_IFACE; fairing run -N 3 \"$0\" 3")
        .arg(OpenMpi.build("mpi_check"));
    assert_eq!(mpi.env("OMPI_MCA_mpi_yield_when_idle", "1").ok(), "mpi ok size=3 nodes=3\n");
    drop(turn);
    let findings = Findings::of(site.on(3, "fairing doctor \"$0\""));
    assert!(findings.0.iter().all(|finding| finding.verdict != "problem"), "{findings:#?}");
    wait_until("Prometheus to scrape three agents", || site.on(1, SCRAPED).run().stdout.lines().count() == 3);

    // An upgrade restarts the agent, with no token, and under a running job.
    let job =
        site.on(1, "fairing submit --host n2 -- sh -c 'touch up; until [ -e go ]; do sleep 0.05; done'").id();
    site.sandbox.await_file("10.0.0.1/up");
    let before = site.on(2, "cat /run/systemd/fairing.pid").ok();
    site.on(2, "rm token; apt reinstall -y ./fairing_*.deb").ok();
    assert_ne!(site.on(2, "cat /run/systemd/fairing.pid").ok(), before);
    site.on(1, &format!("touch go; fairing wait {job}")).ok();

    site.on(2, "fairing setup --listen 10.0.0.2:7460").run().complains("already running");
    site.on(3, "dpkg --remove --force-depends slurm-client gridengine-client").ok();
    site.on(3, "dpkg --install \"$0\"").arg(dialects).ok();
    assert!(site.on(3, "sinfo").ok().contains("n[1-3]"));
    site.on(
        3,
        "dpkg --purge fairing-dialects fairing; test ! -e /etc/fairing; test -e /var/lib/fairing/name",
    )
    .ok();
    site.on(3, "test ! -e /run/systemd/fairing.pid").ok();
}

#[test]
fn a_failed_setup_changes_nothing_and_can_be_repeated() {
    let site = Site::of(2);
    let [package, _] = build_packages(&site.sandbox);
    site.on(1, "\"$0\" setup --listen 10.0.0.1:7460")
        .arg(site.sandbox.root().join("bin/fairing"))
        .run()
        .complains("install the Debian package");
    (1..=2).for_each(|number| _ = site.on(number, "dpkg --install \"$0\"").arg(&package).ok());
    site.on(1, "fairing setup --listen 0.0.0.0:7460 --slots 0; fairing token > ../10.0.0.2/token").ok();

    site.on(2, "fairing setup --join /etc/hostname").run().complains("does not hold a join token");
    site.on(2, "fairing setup --join token --metrics 10.0.0.1:9460").run().complains("cannot listen on");
    assert_eq!(site.on(2, "dpkg --verify fairing | grep fairing.toml || true").ok(), "");
    site.on(2, "fairing setup --join token --name worker").ok();
    assert_eq!(site.on(1, "fairing run printenv FAIRING_HOST").ok(), "worker\n");
    assert!(Findings::of(site.on(2, "fairing doctor \"$0\"")).has_passed("reachability"));
}
