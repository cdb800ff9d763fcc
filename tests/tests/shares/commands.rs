//! The commands on a real cluster.

use fairing_tests::harness::{Sandbox, wait_until};

use crate::site::Site;

#[test]
fn shares_draws_the_tree() {
    let site = Site::start(1, "halftime = '0s'");
    site.fairing("shares").run().exits(0).says("all users are equal");
    site.set_tree("[lab]\nshares = 3\nzoe = 1\nadam = 2\n[ops]\nshares = 1\ndefault = 1");
    site.shell(
        "mkdir users; cd users; printf 'name zoe\nusage cpu=1' >zoe; printf 'name eve\nusage cpu=1' >eve",
    )
    .ok();
    site.fairing("shares import .").run().exits(0).says("imported 2 users and 0 projects");
    let expected = "\
NODE           SHARES  RUNNING  PENDING  TARGET  SHARE   USED    USED (█) OF SHARE (░)
/              1       0        0                100.0%  100.0%  ████████████████████
├─ lab         3       0        0                 75.0%   50.0%  ██████████░░░░░
│  ├─ zoe      1       0        0                 25.0%   50.0%  █████+++++
│  └─ adam     2       0        0                 50.0%    0.0%  ░░░░░░░░░░
└─ ops         1       0        0                 25.0%   50.0%  █████+++++
   └─ default  1       0        0                 25.0%   50.0%  █████+++++
      └─ eve   1       0        0                 25.0%   50.0%  █████+++++
";
    assert_eq!(site.fairing("shares").ok(), expected);
}

#[test]
fn projects_decide_the_order_and_a_default_project_applies() {
    let site = Site::start(1, "");
    site.set_tree("[big]\nshares = 9\nproject = true\n[small]\nshares = 1\nproject = true");
    let blocker = site.fairing("submit -- await go").id();
    site.await_state(blocker, "running");
    site.fairing("shares").run().exits(0).says("no place in the tree");
    let submit = |options: &str, word: &str| {
        site.fairing(format!("submit {options}")).sh(format!("echo {word} >>order")).id()
    };
    let outside = submit("", "outside");
    submit("--project small", "small");
    site.shell("printf 'name %s\ndefault_project big' $(id -un) >me; qconf -Muser me").ok();
    let first = submit("", "big");
    site.await_why(outside, &first.to_string());
    let targets = site
        .shell("sge_share_mon -c 1 -x -d ' ' -f node_name,job_count,long_target_share,short_target_share");
    assert_eq!(targets.ok(), "/big 0 0.900000 0.900000 \n/small 0 0.100000 0.100000 \n");
    site.touch("go");
    site.fairing(format!("wait {outside}")).ok();
    assert_eq!(site.read("order"), "big\nsmall\noutside\n");
}

#[test]
fn a_killed_manager_keeps_the_tree_and_charges_each_second_once() {
    let mut site = Site::start(3, "halftime = '0s'");
    site.set_tree("default = 7");
    let long = site.fairing("submit -c 2 -- await go").id();
    site.await_state(long, "running");
    assert_eq!(site.shell("sge_share_mon -c 1 -f job_count /").ok(), "1\t\n");
    wait_until("the running job to be charged", || site.row("/").usage > 0.0);
    for _ in 0..2 {
        site.fairing("submit --wait -- true").ok();
        site.restart("n1");
    }
    site.touch("go");
    site.fairing(format!("wait {long}")).ok();
    site.restart("n1");
    let jobs = site.jobs();
    let held = jobs
        .iter()
        .map(|job| (job.ended.unwrap() - job.started.unwrap()) * if job.id == long { 2.0 } else { 1.0 });
    let (held, row) = (held.sum::<f64>(), site.row(&format!("/default/{}", jobs[0].user)));
    assert!(row.shares == 7 && (row.long_term.cpu - held).abs() < 1e-4, "{held} is not in {row:?}");
    site.await_idle();
}

#[test]
fn a_reload_weighs_usage_anew() {
    let site = Site::start(1, "halftime = '0s', weights = { cpu = 1 }");
    site.shell("mkdir users; printf 'name ann\nusage cpu=8 mem=100' >users/ann; fairing shares import .")
        .ok();
    assert_eq!(site.row("/").usage, 8.0);
    let settings = "[shares]\nhalftime = '0s'\nweights = { cpu = 3, mem = 1 }";
    site.write(site.agent("n1").folder().join("config.toml"), settings);
    site.fairing("config reload").ok();
    assert_eq!(site.row("/").usage, 31.0);
}

#[test]
fn an_import_replaces_access_lists_by_their_users() {
    let site = Site::start(1, "");
    let spool = r#"mkdir projects usersets
        list() { printf 'name %s\ntype ACL \nfshare 0\noticket 0\nentries %s\n' $1 "$2" >usersets/$1; }
        list mine "$(seq -s, -f user%g 1500),$(id -un)"; list others daemon,@wheel; list empty NONE
        project() { printf 'name %s\nacl %s\nxacl %s\n' "$@" >projects/$1; }
        project ours mine,others NONE; project barred NONE mine; project theirs others NONE; project shut empty NONE
        fairing shares import ."#;
    site.shell(spool).run().exits(0).says("no user called: @wheel, empty");
    assert!(site.shell("qconf -sprj theirs").ok().contains("\nacl @wheel daemon\n"));
    site.fairing("submit --project ours -- true").id();
    for project in ["barred", "theirs", "shut"] {
        site.fairing(format!("submit --project {project} -- true")).run().complains("not a member");
    }
    site.write("projects/barred", "name barred\nxacl others");
    site.fairing("shares import .").run().complains("@wheel\" cannot be shut out");
}

#[test]
fn qconf_edits_nodes_users_and_projects() {
    let mut site = Site::start(1, "");
    let refused = |site: &Site, line: &str, text: &str| _ = site.shell(line).run().complains(text);
    site.shell("qconf -astnode /lab=5,/lab/p=2,/lab/p/ann=1,/bob=3 -mstnode /lab/p/ann=4 -dstnode /bob").ok();
    site.write("p", "name p\nacl staff, guests");
    site.write("ann", "name ann\ndefault_project p");
    refused(&site, "qconf -Auser ann", "p is not known as a project");
    refused(&site, "qconf -Mprj p", "p is not known as a project");
    site.shell("qconf -Aprj p -Auser ann")
        .run()
        .exits(0)
        .says("added \"ann\" to user list")
        .says("no user called: guests, staff");
    site.restart("n1");
    assert_eq!(site.shell("qconf -sstnode /").ok(), "/=1\n/lab=5\n/lab/p=2\n/lab/p/ann=4\n");
    assert!(site.shell("qconf -sprj p").ok().contains("\nacl staff guests\n"));
    for (line, text) in [
        ("qconf -Auser ann", "already exists"),
        ("echo name lab >lab; qconf -Aprj lab", "cannot be nested"),
        ("qconf -mstnode /lab=9,/nobody=1", "no node /nobody"),
        ("qconf -astnode /x=-1", "whole number of shares"),
        ("qconf -astnode /a/ann=1,/b/ann=1", "ann is there twice"),
        ("qconf -duser ann", "remove its node first"),
        ("qconf -dstree -sckptl", "qconf -sckptl is not supported"),
        ("qconf -mstree", "use -Mstree FILE"),
        ("qconf -suser", "needs NAME"),
    ] {
        refused(&site, line, text);
    }
    assert_eq!(site.shell("qconf -sst -sprjl").ok(), "Root=1\n   lab=5\n      p=2\n         ann=4\np\n");
    site.shell("qconf -dstree -clearusage").ok();
    refused(&site, "qconf -dprj p", "the default project of ann");
    site.shell("qconf -duser ann -dprj p").ok();
    site.shell("qconf -suserl").run().exits(1).says("no user list defined");
}

#[test]
fn share_mon_writes_to_files_and_names_what_it_skips() {
    let site = Site::start(1, "");
    site.set_tree("a = 2");
    let monitor = |options: &str| site.shell(&format!("sge_share_mon -i 0 -x -f shares {options}")).run();
    monitor("-c 2 -o log").ok();
    monitor("-c 1 -o log").ok();
    assert_eq!(site.read("log"), "2\t\n\n2\t\n2\t\n");
    monitor("-c 2 -o log -m w").ok();
    assert_eq!(site.read("log"), "2\t\n");
    assert_eq!(monitor("-c 1 -f bogus /a /b").says("no field bogus").says("no node /b").ok(), "");
    assert_eq!(monitor("-c 1 -f node_name -s %-4s -d -").ok(), "/a  -\n");
    assert_eq!(monitor("| head -n 1").ok(), "2\t\n");
    monitor("-c 1 -s %n").exits(1).says("one %s");
    monitor("-c 1 -o no/such").complains("cannot write to no/such");
}

#[test]
fn links_are_on_a_private_clusters_path_and_replace_no_real_command() {
    let sandbox = Sandbox::default();
    let listed = sandbox.fairing("local").sh("qconf -astnode /a=3 && sge_share_mon -c 1 -x -f shares");
    assert_eq!(listed.ok(), "3\t\n");
    (0..2).for_each(|_| _ = sandbox.fairing("links new/bin").ok());
    assert!(sandbox.command(sandbox.path("new/bin/qconf")).arg("-help").ok().contains("-Astree FILE"));
    sandbox.write("qconf", "real");
    sandbox.fairing("links .").run().complains("not a link to fairing");
    assert_eq!(sandbox.read("qconf"), "real");
}

#[test]
fn bad_settings_stop_the_agent() {
    let sandbox = Sandbox::default();
    for (setting, text) in [
        ("weights = { cpu = -1 }", "between 0 and"),
        ("compensation_factor = nan", "between 0 and"),
        ("weights = { disk = 1 }", "line 2: unknown field `disk`"),
        ("charge = 'both'", "`held` or `measured`"),
    ] {
        sandbox.write("config", format!("[shares]\n{setting}"));
        sandbox.fairing("local --config config -- true").run().complains(text);
    }
}

#[test]
fn measured_use_is_what_the_host_reports() {
    let site = Site::start(64, "charge = 'measured', halftime = '0s'");
    let spin = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    let job = site.job(site.fairing("submit --wait -c 64").sh(spin).id());
    let (cpu, seconds) = (
        site.row(&format!("/default/{}", job.user)).long_term.cpu,
        job.ended.unwrap() - job.started.unwrap(),
    );
    // One process cannot compute for as long as its 64 slots were held.
    assert!(cpu > 0.0 && cpu < 32.0 * seconds, "{cpu} CPU seconds in {seconds} s");
}
