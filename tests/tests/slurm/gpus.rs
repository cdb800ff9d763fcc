//! Which GPUs a step gets, and which of them each task sees.

use fairing_tests::harness::{Cluster, wait_until};

const SHOW: &str = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES'";

#[test]
fn tasks_are_bound_as_the_step_or_else_its_job_says() {
    let cluster = Cluster::start_with(2, 4, |host| host.config("gpus = 4"));
    for (launcher, expected) in [
        ("srun -n2 --gres=gpu:2", "0:0,1 1:0,1"),
        ("srun -n2 --gpus-per-task=2", "0:0,1 1:2,3"),
        ("srun -N2 -n4 --gpus-per-task=1", "0:0 1:1 2:0 3:1"),
        ("srun -n2 --gpus-per-task=1 --gpu-bind=none", "0:0,1 1:0,1"),
        ("srun -n4 --ntasks-per-gpu=2", "0:0 1:0 2:1 3:1"),
        ("srun -n4 --gres=gpu:4 '--gpu-bind=verbose,map_gpu:3*2,1'", "0:3 1:3 2:1 3:3"),
        ("srun -n2 --gres=gpu:4 --gpu-bind=mask_gpu:0x5,a", "0:0,2 1:1,3"),
        ("salloc -Q -N2 -n4 --gpus-per-task=2 srun", "0:0,1 1:2,3 2:0,1 3:2,3"),
        ("salloc -Q -n2 --gpus-per-task=1 srun --gpus-per-task=2 -n1", "0:0,1"),
        ("salloc -Q -n2 --gpus-per-task=1 srun --gres=none", "0: 1:"),
        ("salloc -Q -n2 --gres=gpu:4 --gpu-bind=single:1 srun", "0:0 1:1"),
        ("salloc -Q -N2 --gres=gpu:4 srun --gpus=6", "0:0,1,2 1:0,1,2"),
        ("salloc -Q -n5 --gres=gpu:4 srun --gpus-per-task=1", "0:0 1:1 2:2 3:3 4:0"),
        ("salloc -Q -n5 --gres=gpu:4 srun --ntasks-per-gpu=1", "0:0 1:1 2:2 3:3 4:0"),
        ("salloc -Q -n5 --gres=gpu:4 srun -n4 --gpus=4", "0:0,1,2,3 1:0,1,2,3 2:0,1,2,3 3:0,1,2,3"),
        ("srun -n2 --gres=gpu:2 --gpu-bind=map_gpu:3,2", "0:1 1:0"),
    ] {
        let run = cluster.shell(format!("{launcher} {SHOW}")).run().exits(0);
        assert_eq!(run.sorted_lines().join(" "), expected, "{launcher}");
    }
    for binding in ["closest", "per_task:0", "map_gpu:64", "mask_gpu:", "map_gpu:0*x"] {
        cluster.shell(format!("sbatch --gpu-bind='{binding}' --wrap true")).run().fails().says("gpu-bind");
    }
    cluster.shell("salloc -n2 --gres=gpu:1 srun --gpus-per-task=1 true").run().fails().says("gres");
    cluster.await_idle();
}

#[test]
fn steps_that_run_side_by_side_have_their_own_and_wait_for_them() {
    let cluster = Cluster::start_with(1, 4, |host| host.config("gpus = 2"));
    cluster
        .write("step.sh", "echo $SLURM_GPUS_ON_NODE $CUDA_VISIBLE_DEVICES >new$1; mv new$1 $1; await $1.go");
    let script = "srun -n1 -G1 sh step.sh a & await a; srun -n1 -G1 srun -G1 sh step.sh b & await b
        srun -n1 -G1 sh step.sh c; wait";
    cluster.write("job.sh", format!("#!/bin/sh\n{script}"));
    cluster.touch("out");
    let id = cluster.shell("sbatch --parsable -n4 -G2 -o out job.sh").id();
    wait_until("the third step to wait", || !cluster.read("out").is_empty());
    assert!(!cluster.path("c").exists());
    cluster.touch("b.go");
    cluster.await_file("c");
    assert_eq!(["a", "b", "c"].map(|step| cluster.read(step)), ["1 0\n", "1 1\n", "1 1\n"]);
    ["a.go", "c.go"].into_iter().for_each(|file| cluster.touch(file));
    cluster.await_state(id, "completed");
    cluster.await_idle();
}
