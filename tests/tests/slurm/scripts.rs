//! Scripts, their directives, and their files.

use fairing_tests::harness::Cluster;

use crate::output_of;

const CLEAN: &str = "#!/bin/sh\n#SBATCH --job-name=tidy\n#SBATCH -t 1:30 -c 2\n\n#SBATCH --mem 64\n\
    #SBATCH --output=%x.log\necho $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK\n";

#[test]
fn every_way_of_writing_a_script_gives_the_same_job() {
    let cluster = Cluster::start(1, 2);
    let directives = |change: fn(&str) -> String| -> String {
        CLEAN
            .lines()
            .map(|line| if line.starts_with("#SBATCH") { change(line) } else { line.into() } + "\n")
            .collect()
    };
    for script in [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("\u{feff}\n{CLEAN}").replace('\n', "\r\n"),
        CLEAN.trim_end().into(),
        directives(|line| line.replace(' ', "\t")),
        directives(|line| line.replace(' ', "   ") + " \t"),
        directives(|line| format!("{line} # it's a note\n# and another")),
        CLEAN.replace("tidy", "'tidy'").replace("1:30", "\"1:30\""),
    ] {
        cluster.write("job.sh", &script);
        for source in ["job.sh", "<job.sh"] {
            let line = format!(
                "squeue -h -t all -o '%j %l %C %m' -j $(sbatch --parsable -W {source}) && cat tidy.log && rm tidy.log"
            );
            let job = cluster.shell(line).run().exits(0);
            assert_eq!([&*job.stdout, &job.stderr], ["tidy 1:30 2 64M\ntidy 2\n", ""], "{script:?}");
        }
    }
}

#[test]
fn a_script_that_begins_with_a_plain_line_keeps_its_carriage_returns() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/sh\ncat <<E\na\r\nE\necho \"$@\"\n");
    assert_eq!(output_of(&cluster, "job.sh -J 'x  y'"), "a\r\n-J x  y\n");
}

#[test]
fn a_late_directive_is_ignored_and_its_line_is_named() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH --job-name='a b' # note\nset -eu\n#SBATCH --mem=1G\n");
    let job = cluster.shell("sbatch -H job.sh && squeue -h -o '%j|%m'").run().says("line 4");
    assert_eq!(job.ok(), "Submitted batch job 1\na b|0\n");
}

#[test]
fn pbs_directives_are_not_ignored_in_silence() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/sh\n#PBS -l nodes=2\ntrue\n");
    cluster.shell("sbatch -H job.sh").run().exits(0).says("#PBS lines are ignored");
    assert_eq!(cluster.shell("sbatch -H --ignore-pbs job.sh").run().exits(0).stderr, "");
}

#[test]
fn mistakes_are_named_and_submit_nothing() {
    let cluster = Cluster::start(1, 1);
    for (script, status, complaint) in [
        (
            "#!/bin/sh\n\n#SBATCH -J my job\n",
            255,
            "stray word \"job\"; quote a value that has spaces (line 3)",
        ),
        ("#!/bin/sh\n#SBATCH --bogus\n", 255, "sbatch: unrecognized option '--bogus' (line 2)"),
        ("#!/bin/sh\n#SBATCH -J 'a\n", 255, "quote that is not closed (line 2)"),
        ("#!/bin/sh\n#SBATCH --reservation=x\n", 255, "'--reservation' is not supported"),
        ("#!/bin/sh\n#SBATCH -t soon\n", 255, "sbatch: error: Invalid --time specification"),
        ("echo hello\n", 1, "This does not look like a batch script"),
        ("", 1, "is empty"),
    ] {
        cluster.write("job.sh", script);
        assert_eq!(cluster.shell("sbatch job.sh").run().exits(status).says(complaint).stdout, "");
    }
    cluster.shell("sbatch missing.sh").run().exits(1).says("sbatch: error: Unable to open file missing.sh");
    assert!(cluster.jobs().is_empty());
}

#[test]
fn the_command_line_overrides_the_environment_and_that_the_script() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -J script -A script -t 1 --mem-per-cpu=1\n");
    let line = "SBATCH_JOB_NAME=variable SBATCH_ACCOUNT=variable sbatch -QH --job line --mem=2 job.sh";
    assert_eq!(cluster.shell(format!("{line}; squeue -h -o '%j %a %l %m'")).ok(), "line variable 1:00 2M\n");
}

#[test]
fn files_are_named_by_their_patterns() {
    let cluster = Cluster::start(1, 2);
    cluster.write("job.sh", "#!/bin/sh\nbasename $PWD; echo $SLURM_JOB_ID >&2; cat\n");
    cluster.write("input", "fed\n");
    cluster.shell("sbatch -W job.sh && sbatch -W -a 3 job.sh").ok();
    assert_eq!(
        [cluster.read("slurm-1.out"), cluster.read("slurm-2_3.out")],
        ["work\n1\n", "work\n1000000020000003\n"]
    );
    cluster
        .shell("mkdir 5%a && sbatch -W -D 5%a -J a%j -a 7 -i ../input -o new/%x-%3A_%2a@%N%% -e %j job.sh")
        .ok();
    assert_eq!(cluster.read("5%a/new/a%j-003_07@n1%"), "5%a\nfed\n");
    assert_eq!(cluster.read("5%a/1000000030000007"), "1000000030000007\n");
    for (mode, expected) in [("", "a\n"), ("--open-mode=append", "a\na\n"), ("--open-mode=truncate", "a\n")] {
        cluster.shell(format!("sbatch -W -o kept {mode} --wrap 'echo a'")).ok();
        assert_eq!(cluster.read("kept"), expected);
    }
}
