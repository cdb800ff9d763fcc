//! What a batch job is given, and where its output goes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use fairing_tests::harness::Cluster;

fn logs(cluster: &Cluster, target: impl std::fmt::Display) -> String {
    cluster.fairing(format!("logs {target}")).ok()
}

#[test]
fn a_script_is_copied_and_runs_in_the_submitters_folder() {
    let cluster = Cluster::start(1, 1);
    let folder = cluster.path("50%j of a folder");
    fs::create_dir(&folder).unwrap();
    cluster.write(
        "job.sh",
        "#!/bin/bash -e\necho \"$FAIRING_JOB_ID|$FAIRING_HOST|$PWD|$1|$2\"\necho oops >&2\n",
    );
    let id = cluster.fairing("submit --hold ../job.sh --wait").arg("a  b").folder(&folder).id();
    fs::remove_file(cluster.path("job.sh")).unwrap();
    cluster.fairing(format!("logs {id}")).run().complains("has not started");
    cluster.fairing(format!("release {id}")).ok();
    cluster.fairing(format!("wait {id}")).ok();
    let expected = format!("{id}|n1|{}|--wait|a  b\noops\n", folder.display());
    assert_eq!(cluster.read(folder.join(format!("fairing-{id}.out"))), expected);
    assert_eq!(logs(&cluster, id), expected);
}

#[test]
fn line_endings_and_byte_order_marks_make_no_difference() {
    let cluster = Cluster::start(1, 1);
    let output = |script: &str| {
        cluster.write("job.sh", script);
        logs(&cluster, cluster.fairing("submit --wait job.sh").id())
    };
    let plain = "#!/bin/bash\nword=one\necho $word \\\n  ${BASH:+two}\n";
    for script in [plain.to_owned(), plain.replace('\n', "\r\n")] {
        assert_eq!(output(&script), "one two\n");
        assert_eq!(output(&format!("\u{feff}{script}")), "one two\n");
    }
    assert_eq!(output("echo no first line\n"), "no first line\n");
    assert_eq!(output("#!/bin/sh\ncat <<END\ndata\r\nEND\n"), "data\r\n");
}

#[test]
fn the_environment_arrives_byte_for_byte() {
    let cluster = Cluster::start_with(1, 1, |host| host.env("AGENTS_OWN", "secret"));
    let entries: [(&[u8], &[u8]); 5] = [
        (b"LINES", b"one\ntwo\r\n"),
        (b"NOT_UTF8", b"\xff\xfe=\x80"),
        (b"EMPTY", b""),
        (b"odd name.\xe9", b"a,b 'c' \"d\" $e"),
        (b"BASH_FUNC_greet%%", b"() {  echo hello;\n echo again\n}"),
    ];
    let fairing = |words: &str| {
        let entries = entries.map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
        cluster.fairing(words).with(|command| command.envs(entries))
    };
    fairing("submit --wait --output batch -- env -0").ok();
    for environment in [fs::read(cluster.path("batch")).unwrap(), fairing("run env -0").run().exits(0).bytes]
    {
        let found: Vec<&[u8]> = environment.split(|&byte| byte == 0).collect();
        for (name, value) in entries {
            assert!(found.contains(&&[name, b"=", value].concat()[..]), "{}", name.escape_ascii());
        }
        assert!(!found.iter().any(|entry| entry.starts_with(b"AGENTS_OWN=")));
    }
    assert_eq!(fairing("run bash -c greet").ok(), "hello\nagain\n");
}

#[test]
fn a_job_submitted_by_a_rank_sees_nothing_of_its_parent() {
    let cluster = Cluster::start(1, 2);
    cluster
        .fairing("submit --wait --array 7 -- fairing run fairing submit --wait --output child -- env")
        .ok();
    let child = cluster.read("child");
    assert!(child.lines().any(|entry| entry == "FAIRING_JOB_ID=2"), "{child}");
    for prefix in ["FAIRING_TASK_ID", "FAIRING_RANK", "FAIRING_STEP", "PMI", "OMPI"] {
        assert!(!child.lines().any(|entry| entry.starts_with(prefix)), "{child}");
    }
}

#[test]
fn output_goes_where_it_is_told() {
    let cluster = Cluster::start(1, 2);
    let submit = cluster.fairing("submit --wait --array 1,2 --output new/%j/%a.out --error %a.err");
    let id = submit.sh("echo out$FAIRING_TASK_ID; echo err$FAIRING_TASK_ID >&2").id();
    assert_eq!(cluster.read(format!("new/{id}/1.out")), "out1\n");
    assert_eq!(cluster.read("2.err"), "err2\n");
    assert_eq!(logs(&cluster, format!("{id}.2")), "out2\nerr2\n");
    assert_eq!(logs(&cluster, id), "out1\nerr1\nout2\nerr2\n");
}

#[test]
fn output_that_cannot_be_opened_fails_only_that_job() {
    let cluster = Cluster::start(1, 1);
    cluster.touch("file");
    let job = cluster.fairing("submit --wait --output file/out -- true").run();
    job.fails().says("cannot open the output file").says("file/out: Not a directory");
    cluster.await_state(1, "failed").assert_reason("on n1");
    cluster.fairing("submit --wait -- true").ok();
}

#[test]
fn a_launch_that_blocks_delays_no_other() {
    let cluster = Cluster::start(1, 2);
    cluster.command("mkfifo").arg("fifo").ok();
    let blocked = cluster.fairing("submit --output fifo -- true").id();
    cluster.fairing("submit --wait -- true").ok();
    cluster.fairing(format!("cancel {blocked}")).ok();
    cluster.await_state(blocked, "cancelled");
    cluster.await_idle();
}

#[test]
fn jobs_and_ranks_have_the_submitters_limit_on_open_files() {
    let cluster = Cluster::start(1, 1);
    let script =
        "ulimit -Sn 321; fairing run sh -c 'ulimit -Sn'; fairing submit --wait -o out -- sh -c 'ulimit -Sn'";
    let shell = cluster.command("sh").arg("-c").arg(script).env("FAIRING_DIR", cluster.agent("n1").folder());
    assert_eq!([shell.ok(), cluster.read("out")], ["321\n2\n", "321\n"]);
}
