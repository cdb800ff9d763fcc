//! `fill_queue [--simulate] JOBS [FIRST_UID USERS]` queues that many separate jobs through the client library, for the
//! benchmarks. Root can have them belong to many users.
//!
//! Each has arguments of its own. Each thousand has an environment and a script of its own, of about 4 KB and 1 KB.

use std::sync::Mutex;
use std::time::Duration;

use fairing_messages::OsText;
use fairing_messages::job::{JobSpec, OutputFiles, Program, Resources};
use fairing_node::client::Client;
use fairing_node::home::Home;
use nix::unistd::{Uid, getuid, seteuid};

/// Their submissions share commits.
const CLIENTS: usize = 64;
const JOBS_PER_SESSION: usize = 1000;

fn job(number: usize) -> (JobSpec, Program) {
    let session = number / JOBS_PER_SESSION;
    let script = format!("#!/bin/sh\n# run {session}\n{}", "# a line of the script\n".repeat(44));
    let mut program = Program {
        script: Some(OsText::from(script).into()),
        arguments: vec!["align.sh".into(), format!("samples/{number:08}.fastq").into()],
        directory: "/tmp".into(),
        ..Program::default()
    };
    program.environment.push("PATH", "/usr/bin:/bin");
    for variable in 0..60 {
        let value = format!("/opt/software/package-{variable}/version-{session}/lib/x86_64");
        program.environment.push(format!("PACKAGE_{variable}_ROOT"), value);
    }
    let files = Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() });
    (JobSpec { name: format!("align-{number}"), files, ..JobSpec::default() }, program)
}

/// The agent goes by the effective uid at the time of connecting, which all threads share.
fn connect_as(uid: usize) -> Client {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap();
    seteuid(Uid::from_raw(uid as u32)).unwrap();
    let client = Client::connect(Home::for_client().expect("FAIRING_DIR is set"), drop).unwrap();
    seteuid(getuid()).unwrap();
    client
}

fn main() {
    let mut arguments = std::env::args().skip(1).peekable();
    let is_simulated = arguments.next_if_eq("--simulate").is_some();
    let time = is_simulated.then_some(Duration::from_secs(1));
    let resources = Resources { is_simulated, time, ..Resources::default() };
    let numbers: Result<Vec<usize>, _> = arguments.map(|number| number.parse()).collect();
    let (jobs, first_uid, users) = match numbers.as_deref() {
        Ok(&[jobs]) => (jobs, getuid().as_raw() as usize, 1),
        Ok(&[jobs, first_uid, users]) => (jobs, first_uid, users),
        _ => panic!("usage: fill_queue [--simulate] JOBS [FIRST_UID USERS]"),
    };
    let connections = users.max(CLIENTS);
    std::thread::scope(|scope| {
        for thread in 0..CLIENTS {
            scope.spawn(move || {
                for at in (thread..connections).step_by(CLIENTS) {
                    let mut client = connect_as(first_uid + at % users);
                    for (spec, program) in (at * jobs / connections..(at + 1) * jobs / connections).map(job) {
                        client.submit(JobSpec { resources, ..spec }, Some(program), false).unwrap();
                    }
                }
            });
        }
    });
}
