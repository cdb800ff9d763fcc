//! A cluster with the dialect commands on its `PATH`.

use std::ops::{Deref, DerefMut};

use fairing_messages::share::Row;
use fairing_tests::harness::{Cluster, Command};

pub struct Site(Cluster);

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Site {
    /// `settings` are the keys of the `[shares]` table, with commas between them.
    pub fn start(slots: u32, settings: &str) -> Self {
        let cluster = Cluster::start_with(1, slots, |host| host.config(format!("shares = {{ {settings} }}")));
        cluster.fairing("links").arg(cluster.root().join("bin")).ok();
        Self(cluster)
    }

    pub fn shell(&self, line: &str) -> Command {
        self.command("sh").arg("-c").arg(line).env("FAIRING_DIR", self.agents()[0].folder()).env("TZ", "UTC0")
    }

    pub fn set_tree(&self, toml: &str) {
        self.write("tree.toml", toml);
        self.fairing("shares set tree.toml").ok();
    }

    #[track_caller]
    pub fn row(&self, path: &str) -> Row {
        let rows: Vec<Row> = self.fairing("shares").json();
        rows.into_iter().find(|row| row.path == path).expect("there is no such row")
    }
}
