"""Starting parallel programs, and their fences."""

import re
import time
from functools import partial
from pathlib import Path

from results import compare
from tools import FAIRING, fairing, header, interleave, milliseconds, output, program, row, slurm

# The same on both sides. Slurm's hosts share one folder for shared memory, so neither side uses it.
OPEN_MPI = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_mpi_oversubscribe": "1"}
OVER_TCP = {**OPEN_MPI, "OMPI_MCA_btl": "self,tcp"}
RUN = [FAIRING, "run"]
WIDE = ["-N", "4", "-n", "8"]


def launch():
    open_mpi = [program("mpi_check", "mpicc.openmpi"), "8"]
    mpich = [program("mpi_check", "mpicc.mpich"), "8"]
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "8"]
    hydra = ["mpiexec.hydra", "-launcher", "fork", "-hosts", "n1:2,n2:2,n3:2,n4:2", "-n", "8"]
    with fairing(4, 8) as ours, slurm(4, 8) as theirs:
        for work, rounds, settings, command, peer, peer_command in [
            ("`fairing run true`", 30, {}, ["true"], "srun", ["srun", "true"]),
            ("`fairing run -N 4 -n 8 true`", 30, {}, [*WIDE, "true"], "srun", ["srun", *WIDE, "true"]),
            ("`mpi_check`, Open MPI, 4 hosts", 9, OVER_TCP, WIDE + open_mpi, "srun", ["srun", "--mpi=pmix", *WIDE, *open_mpi]),
            ("`mpi_check`, Open MPI, 1 host", 15, OPEN_MPI, ["-N", "1", "-n", "8", *open_mpi], "mpirun", mpirun + open_mpi),
            ("`mpi_check`, MPICH, 4 hosts", 25, {}, WIDE + mpich, "Hydra", hydra + mpich),
        ]:
            fast, slow = interleave(
                rounds,
                partial(milliseconds, RUN + command, ours | settings),
                partial(milliseconds, peer_command, theirs | settings),
            )
            compare(work, "ms", fast, peer, slow)


def fence_time(launcher, env, hosts, size):
    """Large rounds each get a launch, since libpmix sends earlier rounds' data again."""
    rounds = 1 if size > 4096 else 50
    bench = [program("fence_bench", package="pmix"), str(size), str(rounds)]
    text = output([*launcher, "-N", str(hosts), "-n", str(hosts), *bench], env)
    return float(re.search(r"median_us=(\d+)", text)[1])


def fence():
    srun = ["srun", "--mpi=pmix"]
    with fairing(8, 1) as ours, slurm(8, 1) as theirs:
        for size in [0, 1024, 65536]:
            fast, default, tree = interleave(
                9,
                partial(fence_time, RUN, ours, 8, size),
                partial(fence_time, srun, theirs, 8, size),
                partial(fence_time, srun, theirs | {"SLURM_PMIX_FENCE": "tree"}, 8, size),
            )
            for peer, slow in [("Slurm", default), ("Slurm's tree", tree)]:
                compare(f"A fence of {size:,} B on 8 hosts", "µs", fast, peer, slow)


def auto():
    header("Hosts", "Ring, 1 KiB, µs", "Tree, 1 KiB, µs", "Ring, 64 KiB, µs", "Tree, 64 KiB, µs")
    with fairing(16, 1) as cluster:
        for hosts in [2, 3, 4, 5, 6, 8, 16]:
            kinds = [([*RUN, "--fence", shape], size) for size in [1024, 65536] for shape in ["ring", "tree"]]
            row(hosts, *interleave(9, *[partial(fence_time, run, cluster, hosts, size) for run, size in kinds]))


def memory(folder):
    """In MiB, the proportional set size of each agent and keeper of a private cluster."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if str(Path(folder).parent) in (process / "cmdline").read_text():
                yield int(re.search(r"Pss:\s+(\d+)", (process / "smaps_rollup").read_text())[1]) / 1024
        except OSError:
            continue


def wide():
    hosts = 64
    open_mpi = [program("mpi_check", "mpicc.openmpi"), str(hosts)]
    header(f"With {hosts} agents", "Result")
    start = time.perf_counter()
    with fairing(hosts, 1) as cluster:
        row("Starting them, ms", round((time.perf_counter() - start) * 1000))
        run = [*RUN, "-N", str(hosts)]
        row("`true` on each, ms", *interleave(5, partial(milliseconds, [*run, "true"], cluster)))
        row("`mpi_check` on each, ms", *interleave(3, partial(milliseconds, run + open_mpi, cluster | OVER_TCP)))
        row("A fence of 1 KiB each, µs", *interleave(3, partial(fence_time, RUN, cluster, hosts, 1024)))
        sizes = list(memory(cluster["FAIRING_DIR"]))
        row("All agents and keepers afterwards, MiB", round(sum(sizes)))
        row("The largest of them, MiB", round(max(sizes), 1))
