//! `sinfo`, `sshare`, `sacctmgr`, and what `scontrol` says of the cluster.

use fairing_tests::harness::Cluster;

use crate::await_output;

#[test]
fn sinfo_groups_the_nodes_that_are_alike() {
    let config =
        "memory = '4G'\nqueues.short = { hosts = 'n[3-4]', max_time = '90m' }\nhosts.n4.features = ['big']";
    let cluster = Cluster::start_with(4, 2, |host| host.config(config));
    cluster.shell("sbatch -w n1 -c2 --wrap 'await go'; sbatch -w n2 --wrap 'await go'").ok();
    await_output(&cluster, "squeue -h -o %t", "R\nR\n");
    assert_eq!(
        cluster.shell("sinfo").ok(),
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n\
         default*     up   infinite      1    mix n2\n\
         default*     up   infinite      1  alloc n1\n\
         default*     up   infinite      2   idle n[3-4]\n\
         short        up    1:30:00      2   idle n[3-4]\n"
    );
    cluster.shell("scontrol update NodeName=n3 State=DRAIN Reason='a new disk'").ok();
    for (options, expected) in [
        ("-o %P", "PARTITION\ndefault*\nshort\n"),
        ("-ah -o '%P %G %l %p %c %m'", "default* (null) infinite 1 2 4096\nshort (null) 1:30:00 1 2 4096\n"),
        ("-h -o '%C %F'", "3/3/2/8 2/1/1/4\n"),
        ("-h -o '%N %f'", "n[1-3] (null)\nn4 big\n"),
        (
            "-N -p short",
            "NODELIST   NODES PARTITION STATE \nn3             1     short drain \nn4             1     short idle  \n",
        ),
        ("-h -t idle,mixed -n 'n[2,4]' -O NodeList:", "n[2,4]\n"),
        ("-h -o %X:%Y:%Z", "2:1:1\n"),
        ("-hR -o %N", "n3\n"),
    ] {
        assert_eq!(cluster.shell(format!("sinfo {options}")).ok(), expected, "{options}");
    }
    for (words, part) in [
        ("node n3", "State=IDLE+DRAIN "),
        ("node n3", ": a new disk\n"),
        ("node n2", "CPUAlloc=1 CPUEfctv=2 CPUTot=2 "),
        ("partition short", "MaxTime=01:30:00 MinNodes=0\n   Nodes=n[3-4]\n"),
        ("config", "\nMinJobAge               = 300 sec\n"),
    ] {
        let shown = cluster.shell(format!("scontrol show {words}")).ok();
        assert!(shown.contains(part), "{part:?} in {shown}");
    }
    assert_eq!(cluster.shell("scontrol update node n3 state=resume; sinfo -h -n n3 -o %t").ok(), "idle\n");
    cluster.shell("scontrol show node n9").run().exits(1).says("Node n9 not found");
}

#[test]
fn host_lists_keep_their_order() {
    let cluster = Cluster::start(1, 1);
    for (line, expected) in [
        ("scontrol show hostnames 'n[09-10,7],a'", "n09\nn10\nn7\na\n"),
        ("SLURM_JOB_NODELIST='n[1-2]' scontrol show hostnames", "n1\nn2\n"),
        ("scontrol show hostlist n01,n02,n03,n7", "n[01-03,7]\n"),
        ("scontrol show hostlistsorted n10,n9", "n[9-10]\n"),
    ] {
        assert_eq!(cluster.shell(line).ok(), expected);
    }
}

#[test]
fn the_share_trees_projects_are_accounts() {
    let cluster = Cluster::start(1, 1);
    cluster.write("tree.toml", "carol = 1\n[physics]\nshares = 3\nproject = true\nalice = 1\n");
    cluster.fairing("shares set tree.toml").ok();
    assert_eq!(
        cluster.shell("sshare -aP -o Account,User,RawShares,NormShares").ok(),
        "Account|User|RawShares|NormShares\nroot|||0.000000\n root|carol|1|0.250000\n physics||3|0.750000\n  physics|alice|1|1.000000\n"
    );
    assert_eq!(cluster.shell("sshare -U -u alice --format Account%9 --noheader").ok(), "  physics \n");
    assert_eq!(
        cluster.shell("sacctmgr -n -s list user alice format=account%8").ok(),
        "    root \n physics \n"
    );
    assert_eq!(cluster.shell("sacctmgr -nPs list user carol format=account").ok(), "root\n");
    assert_eq!(cluster.shell("sacctmgr -P show account physics").ok(), "Account\nphysics\n");
    cluster.shell("sacctmgr add user bob").run().exits(1).says("only `sacctmgr list`");
}
