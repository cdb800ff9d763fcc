//! What jobs cost, and that restarts change nothing about it.

use std::time::Duration;

use fairing_actors::share::{Charge, ShareSettings};
use fairing_messages::job::{Resources, Usage};
use fairing_messages::share::{Amounts, Edit, History, Import, Party, Payer, ShareError};

use crate::rig::{Rig, assert_near, attempt, cpu_only};

#[test]
fn a_job_pays_for_what_it_holds_while_it_runs() {
    let mut rig = Rig::new(ShareSettings { halftime: Duration::ZERO, ..ShareSettings::default() });
    let big = rig.submit_with("big", 0, Resources { memory: 4 << 30, gpus: 8, ..Resources::default() });
    rig.start(big);
    rig.run("small");
    rig.pass_seconds(10);
    assert_eq!(rig.row("/default/big").decayed, Amounts { cpu: 10.0, mem: 40.0, io: 0.0, gpu: 80.0 });
    assert_near(rig.row("/default/big").usage / rig.row("/default/small").usage, 1.0 + 1.0 + 64.0);
    rig.end(big);
    rig.pass_seconds(10);
    assert_near(rig.row("/default/big").long_term.cpu, 10.0);
    assert_near(rig.row("/default/small").long_term.cpu, 20.0);
}

#[test]
fn new_settings_apply_from_now_on() {
    let mut rig = Rig::new(cpu_only());
    let job = rig.run("a");
    rig.pass_seconds(1000);
    rig.end(job);
    rig.pass_seconds(1000);
    rig.settings.halftime = Duration::from_secs(10);
    rig.shares.configure(rig.settings, rig.now);
    rig.pass_seconds(20);
    assert_near(rig.row("/").usage, 250.0);
    rig.restart();
    assert_near(rig.row("/").usage, 250.0);
    assert_near(rig.row("/default/a").long_term.cpu, 1000.0);
}

#[test]
fn a_measurement_counts_once_however_often_it_is_heard() {
    let mut rig = Rig::new(ShareSettings { charge: Charge::Measured, ..cpu_only() });
    let job = attempt(rig.run("a"));
    let [n1, n2] = ["n1", "n2"].map(|name| name.parse().unwrap());
    let total = Usage { cpu_micros: 3_000_000, peak_memory: 1 << 30, read: 1 << 30, written: 1 << 29 };
    rig.pass_seconds(10);
    rig.shares.measured(job, &n1, total, rig.now);
    rig.restart();
    rig.shares.measured(job, &n1, total, rig.now);
    rig.shares.measured(job, &n1, Usage::default(), rig.now);
    rig.shares.measured(job, &n2, Usage { cpu_micros: 500_000, ..Usage::default() }, rig.now);
    assert_eq!(rig.row("/default/a").decayed, Amounts { cpu: 3.5, mem: 10.0, io: 1.5, gpu: 0.0 });
    assert_near(rig.row("/").usage, 3.5);
}

#[test]
fn only_ends_are_written_and_the_journal_stays_short() {
    let mut rig = Rig::new(cpu_only());
    (0..100).for_each(|user| _ = rig.run(&format!("u{user}")));
    rig.commit();
    for _ in 0..25_000 {
        let job = rig.run("u0");
        rig.pass_seconds(1);
        assert_eq!(rig.commit(), 0);
        rig.end(job);
        assert!(rig.commit() == 1 || rig.disk.len() < 300);
        assert!(rig.disk.len() < 12_000);
    }
    rig.restart();
    assert_near(rig.row("/").usage, 101.0 * 25_000.0);
}

#[test]
fn an_import_replaces_the_last_one_and_keeps_what_was_earned() {
    let mut rig = Rig::with_tree(cpu_only(), "+physics=1 .group=1 ..default=1");
    let brought = |user: Option<&str>, cpu| {
        let (payer, amounts) = (
            Payer { user: user.map(Into::into), project: Some("physics".into()) },
            Amounts { cpu, ..Amounts::default() },
        );
        (payer, History { decayed: amounts, long_term: amounts, ..History::default() })
    };
    let import = Import { usage: vec![brought(Some("a"), 100.0), brought(None, 300.0)], ..Import::default() };
    rig.edit(Edit::Import(import.clone()));
    rig.run("a@physics");
    rig.pass_seconds(7);
    rig.edit(Edit::Import(import));
    assert_near(rig.row("/physics/group/default/a").usage, 107.0);
    // What the project has beyond its users goes to `default`.
    for path in ["/", "/physics", "/physics/group", "/physics/group/default"] {
        assert_near(rig.row(path).usage, 307.0);
    }
    rig.edit(Edit::ClearUsage);
    rig.restart();
    rig.pass_seconds(2);
    assert_near(rig.row("/physics").usage, 2.0);
    assert_near(rig.row("/physics").long_term.cpu, 309.0);
}

#[test]
fn a_user_can_be_removed_once_their_jobs_are_gone() {
    let (mut rig, remove) = (Rig::new(cpu_only()), Edit::RemoveUsers(vec!["a".into()]));
    let job = rig.run("a");
    rig.pass_seconds(5);
    assert_eq!(rig.shares.edit(remove.clone(), rig.now), Err(ShareError::HasJobs(Party::User, "a".into())));
    rig.end(job);
    rig.edit(remove);
    rig.restart();
    assert_eq!((rig.rows().len(), rig.row("/").usage), (2, 0.0));
}
