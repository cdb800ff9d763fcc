//! Grid Engine's own output for the same trees, usage and jobs.
//!
//! The cases' users have no accounts here. So the numbers that depend on jobs are checked on the state
//! machine, and the commands' bytes on a cluster without jobs.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fairing_actors::share::ShareSettings;
use fairing_messages::Timestamp;
use fairing_messages::share::{Amounts, Edit, History, Import, Node, Payer, ProjectEntry, UserEntry};
use fairing_tests::harness::source_path;
use serde::Deserialize;

use crate::rig::Rig;
use crate::site::Site;

const FIELDS: &str = "curr_time,usage_time,node_name,user_name,project_name,shares,job_count,level%,total%,\
                      long_target_share,short_target_share,actual_share,usage,cpu,mem,io,ltcpu,ltmem,ltio";

#[derive(Deserialize)]
struct Case {
    #[serde(skip)]
    folder: PathBuf,
    tree: Branch,
    users: Vec<String>,
    projects: Vec<String>,
    weights: Amounts,
    halftime_hours: u64,
    compensation_factor: f64,
    share_tickets: f64,
    usage: Vec<Used>,
    #[serde(default)]
    usage_recorded_at: u64,
    jobs: Vec<Job>,
    /// Where the case has usage only as rounded in the spool.
    tolerance: Option<f64>,
}

#[derive(Deserialize)]
struct Branch {
    name: String,
    shares: u32,
    children: Vec<Branch>,
}

#[derive(Deserialize)]
struct Used {
    user: String,
    project: Option<String>,
    #[serde(flatten)]
    amounts: HashMap<String, f64>,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    user: String,
    project: Option<String>,
    state: String,
}

fn cases() -> Vec<Case> {
    let folders = source_path("captures/sharetree").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |folder: PathBuf| {
        let case = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        Case { folder, ..case }
    };
    let cases: Vec<Case> = folders.map(read).collect();
    assert_eq!(cases.len(), 13);
    cases
}

impl Branch {
    fn flatten(&self, depth: u32) -> Vec<Node> {
        let node = Node { depth, name: self.name.clone(), shares: self.shares, marked_project: false };
        [node].into_iter().chain(self.children.iter().flat_map(|child| child.flatten(depth + 1))).collect()
    }
}

impl Case {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }

    fn history(&self, payer: Payer) -> (Payer, History) {
        let is_theirs =
            |used: &&Used| used.project == payer.project && payer.user.iter().all(|user| *user == used.user);
        let total = |name: String| self.usage.iter().filter(is_theirs).map(|used| used.amounts[&name]).sum();
        let [decayed, long_term] = ["", "lt"].map(|prefix| {
            let [cpu, mem, io] = ["cpu", "mem", "io"].map(|name| total(format!("{prefix}{name}")));
            Amounts { cpu, mem, io, gpu: 0.0 }
        });
        (payer, History { decayed, long_term, at: Timestamp(self.usage_recorded_at * 1000) })
    }

    /// At the moment of the capture, with the jobs in these states. Also gives each job's id in the rig.
    fn rig(&self, states: &[&str]) -> (Rig, HashMap<u64, fairing_messages::JobId>) {
        let (halftime, compensation_factor) =
            (Duration::from_secs(self.halftime_hours * 3600), self.compensation_factor);
        let mut rig = Rig::new(ShareSettings {
            halftime,
            compensation_factor,
            weights: self.weights,
            ..Default::default()
        });
        let captured = self.read("mon-plain.out");
        rig.now.0 = 1000
            * captured
                .lines()
                .map(|line| line.split('\t').nth(1).unwrap().parse::<u64>().unwrap())
                .max()
                .unwrap();
        let payers = self
            .usage
            .iter()
            .map(|used| Payer { user: Some(used.user.clone()), project: used.project.clone() });
        let projects = self.projects.iter().map(|name| Payer { user: None, project: Some(name.clone()) });
        rig.edit(Edit::Import(Import {
            users: self
                .users
                .iter()
                .map(|name| UserEntry { name: name.clone(), ..Default::default() })
                .collect(),
            projects: self
                .projects
                .iter()
                .map(|name| ProjectEntry { name: name.clone(), ..Default::default() })
                .collect(),
            usage: payers.chain(projects).map(|payer| self.history(payer)).collect(),
        }));
        rig.edit(Edit::SetTree { nodes: self.tree.flatten(0), add_projects: false });
        let mut ids = HashMap::new();
        for job in self.jobs.iter().filter(|job| states.contains(&job.state.as_str())) {
            let owner =
                job.project.as_ref().map_or(job.user.clone(), |project| format!("{}@{project}", job.user));
            ids.insert(job.id, if job.state == "running" { rig.run(&owner) } else { rig.submit(&owner) });
        }
        (rig, ids)
    }
}

#[test]
fn every_number_matches() {
    for case in cases() {
        let ((rig, _), captured) = (case.rig(&["running"]), case.read("mon-plain.out"));
        assert_eq!(rig.rows().len(), captured.lines().count());
        for line in captured.lines() {
            let cells: Vec<&str> = line.split_terminator('\t').collect();
            let row = rig.row(cells[2]);
            assert_eq!(
                [row.user.as_deref(), row.project.as_deref()].map(Option::unwrap_or_default),
                cells[3..5]
            );
            let (decayed, long_term) = (row.decayed, row.long_term);
            let short_target = if row.depth == 0 { 0.0 } else { row.short_target };
            let ours = [
                [
                    row.shares.into(),
                    row.running as f64,
                    row.level,
                    row.total,
                    row.long_target,
                    short_target,
                    row.actual_share,
                ],
                [row.usage, decayed.cpu, decayed.mem, decayed.io, long_term.cpu, long_term.mem, long_term.io],
            ];
            let is_stale = cells[6] == "0" && row.running > 0;
            for ((field, theirs), ours) in FIELDS.split(',').zip(&cells).skip(5).zip(ours.as_flattened()) {
                let matches =
                    (theirs.parse::<f64>().unwrap() - ours).abs() <= case.tolerance.unwrap_or(5.1e-7);
                let is_excused = is_stale && (field == "job_count" || field.ends_with("target_share"));
                assert!(
                    matches || is_excused,
                    "{:?} {} {field}: {ours} is not {theirs}",
                    case.folder,
                    row.path
                );
            }
        }
    }
}

#[test]
fn every_jobs_tickets_match() {
    for case in cases() {
        let ((rig, ids), captured) = (case.rig(&["running", "pending"]), case.read("qstat-ext.out"));
        let tickets = rig.shares.tickets(rig.now);
        assert_eq!(captured.lines().skip(2).count(), ids.len());
        for line in captured.lines().skip(2) {
            let cells: Vec<&str> = line.split_whitespace().collect();
            let id = ids[&cells[0].parse().unwrap()];
            let (theirs, ours) = match cells[7] {
                "r" => (cells[15], tickets.running.get(&rig.jobs[&id].account)),
                _ => (cells[12], tickets.pending.get(&id)),
            };
            let ours = ours.unwrap_or(&0.0) * case.share_tickets;
            let within = if case.tolerance.is_some() { 2.0 } else { 1.0 };
            assert!(
                (theirs.parse::<f64>().unwrap() - ours).abs() <= within,
                "{:?}: {ours} in\n{line}",
                case.folder
            );
        }
    }
}

/// The output's cells, each with its field's name. The users under `default` are sorted if asked.
fn cells<'a>(output: &'a str, command: &'a str, sort: bool) -> Vec<(&'a str, &'a str)> {
    let list = command.split_once("-f ").map_or(FIELDS, |(_, list)| list);
    let fields: Vec<&str> = list.split(',').filter(|&field| field != "bogus").collect();
    let delimiter = [("-d ,", ','), ("-d ' '", ' ')].iter().find(|(option, _)| command.contains(option));
    let cells: Vec<&str> = output.split(delimiter.map_or('\t', |&(_, delimiter)| delimiter)).collect();
    let mut rows: Vec<&[&str]> = cells.chunks(fields.len()).collect();
    let guest = |row: &[&'a str]| row.iter().copied().find(|cell| sort && cell.contains("/default/"));
    for guests in rows.chunk_by_mut(|a, b| guest(a).is_some() && guest(b).is_some()) {
        guests.sort_by_key(|row| guest(row));
    }
    rows.into_iter().flat_map(|row| fields.iter().copied().zip(row.iter().copied())).collect()
}

/// What is left of a cell when its digits, or its date, could be any.
fn shape(cell: &str, is_date: bool) -> String {
    cell.replace(|c: char| c.is_ascii_digit() || is_date && (c.is_ascii_alphabetic() || c == ' '), "9")
}

fn check_commands(case: &Case) {
    let (Amounts { cpu, mem, io, .. }, hours) = (case.weights, case.halftime_hours);
    let site = Site::start(
        1,
        &format!("halftime = '{hours}h', weights = {{ cpu = {cpu}, mem = {mem}, io = {io} }}"),
    );
    if case.folder.join("spool").exists() {
        // The usage is made as old as it was in the capture.
        let age = case.rig(&[]).0.now.0 / 1000 - case.usage_recorded_at;
        let stamp = UNIX_EPOCH.elapsed().unwrap().as_secs().saturating_sub(age);
        let restamp = format!("sed -i 's/^usage_time_stamp .*/usage_time_stamp {stamp}/' spool/*/*");
        let script = format!(
            "cp -r \"$0\" . && {restamp} && fairing shares import spool && fairing shares import spool"
        );
        site.shell(&script).arg(case.folder.join("spool")).ok();
    }
    site.shell("qconf -Astree \"$0\"").arg(case.folder.join("tree.txt")).ok();
    assert_eq!(site.shell("qconf -sstree").ok(), case.read("tree.txt"));
    assert_eq!(site.shell("qconf -sst").ok(), case.read("qconf-sst.out"));
    for (file, command) in case.read("commands.tsv").lines().map(|line| line.split_once('\t').unwrap()) {
        let (ours, theirs) = (site.shell(command).ok(), case.read(file));
        let (ours, theirs) = (cells(&ours, command, false), cells(&theirs, command, true));
        assert_eq!(ours.len(), theirs.len(), "{:?} {file}", case.folder);
        for ((field, ours), (_, theirs)) in ours.into_iter().zip(theirs) {
            let is_clock = field.ends_with("_time");
            let varies = is_clock
                || !case.jobs.is_empty() && (field == "job_count" || field.ends_with("target_share"))
                || hours > 0 && ["usage", "cpu", "mem", "io"].contains(&field);
            let number = |cell: &str| cell.rsplit('=').next()?.parse::<f64>().ok();
            let is_near = number(ours)
                .zip(number(theirs))
                .zip(case.tolerance)
                .is_some_and(|((a, b), most)| (a - b).abs() <= most);
            let is_date = is_clock && command.contains("-t");
            let matches =
                ours == theirs || (varies || is_near) && shape(ours, is_date) == shape(theirs, is_date);
            assert!(matches, "{:?} {file} {field}: {ours:?} is not {theirs:?}", case.folder);
        }
    }
}

#[test]
fn the_commands_print_the_same_bytes() {
    for some in cases().chunks(5) {
        std::thread::scope(|scope| some.iter().for_each(|case| _ = scope.spawn(|| check_commands(case))));
    }
}

#[test]
fn qconf_answers_in_the_same_words() {
    let site = Site::start(1, "");
    let capture = |name: &str| fs::read_to_string(source_path(format!("captures/qconf/{name}.txt"))).unwrap();
    let (me, host) = (site.shell("id -un").ok(), site.shell("uname -n").ok());
    let replay = |name: &str| {
        let expected = capture(name).replace("root@localhost", &format!("{}@{}", me.trim(), host.trim()));
        let command = expected.lines().next().unwrap();
        let ran = site.shell(&command[2..]).run();
        let stderr: String = ran.stderr.lines().map(|line| format!("[stderr] {line}\n")).collect();
        assert_eq!(format!("{command}\n{}{stderr}[exit {}]\n", ran.stdout, ran.status), expected);
    };
    let printed = |name| {
        capture(name).split_inclusive('\n').filter(|line| !line.starts_with(['$', '['])).collect::<String>()
    };
    ["sge_share_mon-no-tree", "qconf-sstree-none", "qconf-sst-none"].into_iter().for_each(replay);
    site.write("tree", printed("qconf-sstree"));
    site.write("alice", printed("qconf-suser"));
    site.write("physics", printed("qconf-sprj"));
    site.write("bob", "name bob");
    site.shell("qconf -Auser bob -Auser alice -Aprj physics").ok();
    let verbs = "Astree sstree sst suserl sprjl suser suser-unknown sprj sprj-unknown sstnode astnode mstnode dstnode dstree sst-none";
    verbs.split(' ').for_each(|verb| replay(&format!("qconf-{verb}")));
}
