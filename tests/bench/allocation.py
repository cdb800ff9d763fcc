"""Many short tasks on a Slurm cluster: as Slurm's own array, and under `fairing local --allocation`."""

import shlex
import tempfile
import time
from pathlib import Path

from results import compare
from tools import FAIRING, Samples, output, slurm

TASKS = 5_000
NODES, CPUS = 4, 4
ROUNDS = 5
# In seconds. If Slurm's array takes longer, its rate is that of the tasks that have ended by then.
PATIENCE = 100


def drain(options: list[str], cluster: dict[str, str]) -> tuple[float, int]:
    """Returns the seconds from `sbatch` to an empty queue, and the tasks that are left."""
    start = time.perf_counter()
    output(["sbatch", "--output=/dev/null", *options], cluster)
    # `sbatch --wait` looks too rarely to time anything.
    while output(["squeue", "--noheader"], cluster) and time.perf_counter() - start < PATIENCE:
        time.sleep(0.05 + (time.perf_counter() - start) / 100)
    seconds = time.perf_counter() - start
    return seconds, len(output(["squeue", "--noheader", "--array"], cluster).splitlines())


def inside(cluster: dict[str, str]) -> float:
    submit = ["fairing", "submit", "--wait", "--array", f"1-{TASKS}", "--output", "/dev/null", "--", "/bin/true"]
    with tempfile.TemporaryDirectory() as folder:
        succeeded = Path(folder, "succeeded")
        script = f"{shlex.join([FAIRING, 'local', '--allocation', '--', *submit])} && touch {succeeded}"
        seconds, _ = drain([f"--nodes={NODES}", "--exclusive", "--wrap", script], cluster)
        if not succeeded.exists():
            raise RuntimeError(f"{script} failed")
    return seconds


def allocation() -> None:
    with slurm(NODES, CPUS) as cluster:
        ours = Samples([inside(cluster) for _ in range(ROUNDS)])
        seconds, left = drain([f"--array=1-{TASKS}", "--wrap", "exec /bin/true"], cluster)
    theirs = seconds * TASKS / (TASKS - left)
    peer = f"Slurm's array, scaled from {TASKS - left:,}" if left else "Slurm's array"
    compare(f"{TASKS:,} tasks under `local --allocation`", "s", ours, peer, Samples([theirs] * ROUNDS))
