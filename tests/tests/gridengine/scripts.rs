//! Scripts, and the directives in them.

use fairing_tests::harness::Cluster;

use crate::{field, output_of};

const CLEAN: &str = "#!/bin/sh\n#$ -N tidy\n#$ -cwd\n#$ -o report\n#$ -l h_rt=90,h_vmem=64M\n#$ -pe smp 2\n\
                     #$ -v A=1,B=2\necho $JOB_NAME $NSLOTS $A$B\n";

#[test]
fn every_way_of_writing_a_script_gives_the_same_job() {
    let cluster = Cluster::start(1, 2);
    let job = |script: &str| {
        cluster.write("job.sh", script);
        let line = "rm -f report; id=$(qsub -terse -h job.sh) && qstat -j $id | grep -Ev '^(job_number|subm)' \
                    && qrls $id >/dev/null && fairing wait $id && cat report";
        cluster.shell(line).ok()
    };
    let expected = job(CLEAN);
    assert_eq!(field(&expected, "hard resource_list:"), "h_rt=90,h_vmem=64M");
    assert!(expected.ends_with("\ntidy 2 12\n"), "{expected}");
    let directives = |change: fn(&str) -> String| -> String {
        CLEAN
            .lines()
            .map(|line| if line.starts_with("#$") { change(line) } else { line.into() } + "\n")
            .collect()
    };
    let quote_value =
        |line: &str, quote| match line.rsplit_once(' ').filter(|(_, last)| !last.starts_with('-')) {
            Some((option, value)) => format!("{option} {quote}{value}{quote}"),
            None => line.into(),
        };
    let quoted = |quote| -> String {
        let change = |line: &str| if line.starts_with("#$") { quote_value(line, quote) } else { line.into() };
        CLEAN.lines().map(|line| change(line) + "\n").collect()
    };
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("\u{feff}\r\n{}", CLEAN.replace('\n', "\r\n\r\n")),
        CLEAN.trim_end().into(),
        directives(|line| line.replace(' ', "\t")),
        directives(|line| line.replace(' ', "   ") + "  "),
        directives(|line| line.replacen(' ', "", 1)),
        directives(|line| format!("{line} # it's -h, a note")),
        directives(|line| format!("{line}#note")),
        directives(|line| format!("set -eu\n{line}")),
        quoted('"'),
        quoted('\''),
    ] {
        assert_eq!(job(&variant), expected, "{variant:?}");
    }
}

#[test]
fn a_script_with_plain_line_ends_arrives_byte_for_byte() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", b"#!/bin/sh\ncmp \"$0\" job.sh; exit\n\r\n\xff\n");
    assert_eq!(output_of(&cluster, "-cwd job.sh"), "");
}

#[test]
fn a_mistake_in_a_directive_names_its_line() {
    let cluster = Cluster::start(1, 1);
    for (directive, cause) in [
        ("-N two words", "\"words\" belongs to no option"),
        ("-N 'open", "a quote is not closed"),
        ("-bogus", "invalid option argument \"-bogus\""),
        ("-ckpt blcr", "does not support the option -ckpt"),
        ("-j maybe", "-j takes y or n"),
    ] {
        cluster.write("job.sh", format!("#!/bin/sh\ntrue\n#$ {directive}\n"));
        cluster.shell("qsub job.sh").run().exits(1).says("job.sh, line 3: ").says(cause);
    }
    assert!(cluster.jobs().is_empty());
    cluster.write("job.sh", "#$ -N 'a b' # note\necho \"$JOB_NAME\"");
    assert_eq!(output_of(&cluster, "job.sh"), "a b\n");
}

#[test]
fn the_command_line_overrides_the_script_and_that_the_defaults() {
    let cluster = Cluster::start(1, 1);
    cluster.write(".sge_request", "# mine\r\n-N usual -A books\r\n-v A=file,B=file,C=file\r\n");
    cluster
        .write("job.sh", "#$ -v B=script,C=script\n#X -N other\necho $JOB_NAME $SGE_ACCOUNT $A $B $C \"$@\"");
    assert_eq!(output_of(&cluster, "-v C=line job.sh -h 'x  y'"), "usual books file script line -h x  y\n");
    assert_eq!(output_of(&cluster, "-C '#X' job.sh"), "other books file file file\n");
}

#[test]
fn the_named_shell_reads_the_profile_and_the_job_keeps_what_it_was_given() {
    let cluster = Cluster::start(1, 1);
    cluster.write(
        ".profile",
        "module() { echo \"$1ed $2\"; }; cd /; export PATH=/mine:/usr/bin X=lost JOB_ID=0 NEW=new",
    );
    cluster.write(".login", "alias module 'echo \\!:1ed \\!:2'\ncd /\nsetenv PATH /mine:/usr/bin\nsetenv X lost\nsetenv JOB_ID 0\nsetenv NEW new\n");
    cluster.write("job.sh", "module load gcc\necho \"$X|$NEW|$1\"\ncat here\nqstat -j $JOB_ID | grep -c job_number\nprintenv PATH | cut -d: -f2\nexit 7\n");
    cluster.shell("mkdir sub; echo sub >sub/here").ok();
    for shell in ["/bin/bash", "/bin/sh", "/bin/tcsh"] {
        let options = format!("-sync y -cwd -j y -o out -S {shell} -v 'X=a  $b'");
        cluster.shell(format!("cd sub; rm -f out; qsub {options} ../job.sh 'c  d'")).run().exits(7);
        let output = cluster.read("sub/out");
        assert!(output.ends_with("loaded gcc\na  $b|new|c  d\nsub\n1\n/mine\n"), "{shell}: {output}");
    }
}

#[test]
fn the_shell_is_the_named_one_or_else_the_scripts_own() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/cat\necho ${BASH_VERSION:+bash}\n");
    assert_eq!(output_of(&cluster, "job.sh"), cluster.read("job.sh"));
    assert_eq!(output_of(&cluster, "-S /bin/bash job.sh"), "bash\n");
    assert_eq!(output_of(&cluster, "-b y echo '$JOB_NAME;' echo two"), "echo\ntwo\n");
    assert_eq!(output_of(&cluster, "-b y -shell n echo '$JOB_NAME;'"), "$JOB_NAME;\n");
}

#[test]
fn jobs_start_at_home_and_their_files_are_named_after_them() {
    let cluster = Cluster::start(1, 2);
    cluster.write("job.sh", "pwd; echo oops >&2");
    let submit =
        |options| cluster.shell(format!("mkdir -p sub; cd sub; qsub -sync y {options} ../job.sh")).ok();
    let folder = |name| format!("{}{name}\n", cluster.path("").components().as_path().display());
    submit("");
    assert_eq!([cluster.read("job.sh.o1"), cluster.read("job.sh.e1")], [folder(""), "oops\n".into()]);
    submit("-cwd -N 'a%j' -t 2-4:2 -e 'new/$JOB_NAME.$TASK_ID@$HOSTNAME'");
    assert_eq!(
        [cluster.read("sub/a%j.o2.4"), cluster.read("sub/new/a%j.2@n1")],
        [folder("/sub"), "oops\n".into()]
    );
    submit("-wd '~/sub' -j y -o logs/");
    assert_eq!(cluster.read("sub/logs/job.sh.o3"), folder("/sub") + "oops\n");
}
