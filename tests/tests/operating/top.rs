//! `fairing top` in tmux, which is a real terminal that can be read back.

use std::cell::RefCell;

use fairing_tests::harness::{Cluster, Command, wait_for};

struct Terminal<'a> {
    cluster: &'a Cluster,
    last_seen: RefCell<String>,
}

impl<'a> Terminal<'a> {
    /// Of 80 by 24. The cluster's end is its server's too.
    fn open(cluster: &'a Cluster) -> Self {
        let terminal = Self { cluster, last_seen: RefCell::default() };
        let script = "was=$(stty -g); sh -c 'echo $$ > pid; exec fairing top'; echo \"status $?\"; \
            [ \"$(stty -g)\" = \"$was\" ] && echo restored; await never";
        let tmux = terminal.tmux("-f /dev/null new-session -d -x 80 -y 24").sh(script);
        tmux.env("FAIRING_DIR", cluster.agent("n1").folder()).ok();
        terminal
    }

    fn tmux(&self, words: &str) -> Command {
        self.cluster.command("tmux").words("-u -S").arg(self.cluster.path("tmux")).words(words)
    }

    /// Waits for a line that has each of these, with runs of blanks as one.
    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        wait_for(format!("{texts:?}"), || {
            let screen = self.tmux("capture-pane -p").ok();
            self.last_seen.replace(screen.clone());
            let squeezed = screen.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            texts.iter().all(|text| squeezed.contains(text)).then_some(screen)
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        eprintln!("{}", self.last_seen.borrow());
    }
}

#[test]
fn it_follows_hosts_jobs_shares_and_fences() {
    let cluster = Cluster::start(3, 1);
    let terminal = Terminal::open(&cluster);
    terminal.shows(&["3/3 hosts up 0/3 slots used", "no jobs", "none has been open for 3 s", "q quit"]);

    cluster.fairing("hosts drain n3 --reason").arg("new\x1b[2Jdisk").ok();
    let script = "[ $FAIRING_RANK = 0 ] || await go; fairing barrier";
    let step = cluster.fairing("run -N 2 --name 模型").sh(script).spawn();
    terminal.shows(&["1 模型"]);
    cluster.fairing("submit --name sweep --array 1-9 -- true").id();
    let user = cluster.job(1).user;
    terminal.shows(&[
        "2/3 hosts up 2/3 slots used 1 running",
        "n3 draining 0/1",
        &format!("{user} 1 100%"),
        "running 0:00:",
        &format!("2.[1-9] sweep {user} pending waiting for 1 free slot"),
        "waiting for rank 1 on n2",
    ]);
    terminal.tmux("send-keys Enter").ok();
    assert!(!terminal.shows(&["new\\u{1b}[2Jdisk"]).contains("Queue"));
    terminal.tmux("send-keys Enter").ok();

    cluster.touch("go");
    step.finish().ok();
    terminal.shows(&["no jobs", "none has been open"]);
    terminal.tmux("send-keys q").ok();
    assert!(!terminal.shows(&["status 0", "restored"]).contains("Hosts"));
}

#[test]
fn it_scrolls_and_fits_any_window() {
    let cluster = Cluster::start(1, 1);
    cluster.fairing("hosts simulate sim[1-1200] --like n1").ok();
    let terminal = Terminal::open(&cluster);
    terminal.shows(&["1-6 of 1201", "sim5 up"]);
    terminal.tmux("send-keys Down PageDown").ok();
    terminal.shows(&["8-13 of 1201"]);
    terminal.tmux("send-keys End").ok();
    terminal.shows(&["sim1200 up"]);

    cluster.fairing("submit --simulate --time 1h --array 1-1200 -- true").id();
    terminal.shows(&["Queue, oldest part", "1200 running"]);
    terminal.tmux("resize-window -x 12 -y 3").ok();
    assert!(!terminal.shows(&["fairing", "q quit"]).contains("Queue"));
    terminal.tmux("resize-window -x 200 -y 60").ok();
    terminal.shows(&["simulated, like n1", "simulated: nothing is run"]);

    cluster.command("sh").arg("-c").arg("kill $(cat pid)").ok();
    terminal.shows(&["status 143", "restored"]);
}

#[test]
fn it_says_when_it_is_out_of_date() {
    let mut cluster = Cluster::start(1, 1);
    let open = Terminal::open(&cluster);
    open.shows(&["1/1 hosts up"]);
    drop(open);
    let shows = |cluster: &Cluster, text| Terminal { cluster, last_seen: RefCell::default() }.shows(&[text]);
    cluster.agent_mut("n1").stop();
    shows(&cluster, "out of date: ");
    cluster.restart("n1");
    shows(&cluster, "1/1 hosts up");
    cluster.fairing("top").run().complains("needs a terminal");
}
