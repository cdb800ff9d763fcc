"""Submitting, listing and draining with long queues, beside Slurm and Grid Engine."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from results import compare
from store import FILL_QUEUE, end_keeper, manager, mebibytes, note_keeper
from tools import FAIRING, Samples, figure, gridengine, header, interleave, output, row, scrape, slurm

Env = dict[str, str]

LISTED, POLLED, QUEUED, DRAINED = 10_000, 100_000, 1_000_000, 3_000
# Jobs per second, which no drain reaches.
FASTEST_DRAIN = 4_000
USERS, FIRST_UID, POLLERS = 1_000, 200_000, 50

# Held, so that no job runs during the next measurement.
SUBMIT = ["fairing", "submit", "--hold", "--output", "/dev/null", "--", "/bin/true"]
SBATCH = ["sbatch", "--hold", "--output", "/dev/null", "--wrap", "/bin/true"]
QSUB = ["qsub", "-h", "-V", "-o", "/dev/null", "-j", "y", "-b", "y", "/bin/true"]


def timed(command: list[str], env: Env) -> float:
    """In milliseconds. `subprocess` would add too much of its own to commands this short."""
    env = {**os.environ, **env}
    program = shutil.which(command[0], path=env["PATH"])
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(program, command, env, file_actions=quiet), 0)
    if status != 0:
        raise RuntimeError(f"{command} exited with {os.waitstatus_to_exitcode(status)}")
    return (time.perf_counter() - start) * 1000


def ratio(slow: Samples, fast: Samples) -> str:
    return f"{slow.median / fast.median:.2f}"


@dataclass
class Site:
    """A lasting manager with 16 slots, and the dialects' commands first on its PATH."""

    env: Env
    pid: int

    def fairing(self, *words: str) -> str:
        return output([FAIRING, *words], self.env)

    def fill(self, jobs: int, users: int = 0) -> None:
        """They wait until the host is resumed."""
        self.fairing("hosts", "drain", "n1")
        owners = [str(FIRST_UID), str(users)] if users else []
        subprocess.run([FILL_QUEUE, str(jobs), *owners], env=self.env, check=True)

    def drain(self, jobs: int) -> float:
        """Runs about this many, and returns the jobs per second."""
        [host] = json.loads(self.fairing("hosts", "--json"))

        def completed() -> float:
            lines = scrape(host["metrics"]).splitlines()
            series = 'fairing_tasks_ended_total{state="completed"}'
            return sum(float(line.split()[1]) for line in lines if line.startswith(series))

        before, start = completed(), time.perf_counter()
        self.fairing("hosts", "resume", "n1")
        while (done := completed() - before) < jobs:
            if time.perf_counter() - start > 60:
                raise RuntimeError(f"only {done} of {jobs} jobs have completed")
            # A scrape has every user's share, and frequent ones would take a fifth of the processors.
            time.sleep(max(0.02, (jobs - done) / FASTEST_DRAIN))
        rate = done / (time.perf_counter() - start)
        self.fairing("hosts", "drain", "n1")
        return rate


@contextlib.contextmanager
def site() -> Iterator[Site]:
    """Its users exist only in a mount namespace of its own."""
    with tempfile.TemporaryDirectory(prefix="queue") as folder:
        os.chmod(folder, 0o755)
        output([FAIRING, "links", f"{folder}/path"])
        Path(folder, "path/fairing").symlink_to(FAIRING)
        env = {**os.environ, "FAIRING_DIR": folder, "PATH": f"{folder}/path:{os.environ['PATH']}"}
        accounts = (f"user{uid}:x:{uid}:{uid}::/:/bin/sh\n" for uid in range(FIRST_UID, FIRST_UID + USERS))
        Path(folder, "passwd").write_text(Path("/etc/passwd").read_text() + "".join(accounts))
        mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', f"{folder}/passwd"]
        try:
            with manager(env, slots=16, prefix=mounted) as (agent, _):
                output([FAIRING, "submit", "--wait", "--output", "/dev/null", "--", "sh", "-c", note_keeper(folder)], env)
                # The held job that showed the manager to be up.
                output([FAIRING, "cancel", "1"], env)
                yield Site(env, agent.pid)
        finally:
            end_keeper(folder)


def submit() -> None:
    wait = ["fairing", "submit", "--wait", "--output", "/dev/null", "--", "/bin/true"]
    with site() as ours, slurm(1, 16) as in_slurm, gridengine(16) as in_gridengine:
        commands = [(command, ours.env) for command in (SUBMIT, SBATCH, QSUB, wait)]
        commands += [(SBATCH, in_slurm), (QSUB, in_gridengine)]
        native, sbatch, qsub, waited, *originals = interleave(200, *(partial(timed, *each) for each in commands))
    compare("One `fairing submit`", "ms", native, "Slurm", originals[0])
    compare("One `sbatch`", "ms", sbatch, "Slurm", originals[0])
    compare("One `qsub`", "ms", qsub, "Grid Engine", originals[1])
    header("Command", "ms", "Times `fairing submit`")
    for name, times in [("sbatch", sbatch), ("qsub", qsub), ("fairing submit --wait", waited)]:
        row(f"`{name}`", times, ratio(times, native))


def listing() -> None:
    """The peers' jobs are held, which keeps their schedulers idle. Slurm has no database, so sacct reads a log."""
    with (
        tempfile.NamedTemporaryFile(prefix="completions") as log,
        site() as ours,
        slurm(1, 16, f"JobCompType=jobcomp/filetxt\nJobCompLoc={log.name}") as in_slurm,
        gridengine(16) as in_gridengine,
    ):
        ours.fill(LISTED)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(timed, [SBATCH, QSUB] * LISTED, [in_slurm, in_gridengine] * LISTED))

        def race(command: list[str], original: list[str], env: Env) -> None:
            for words, within in ((command, ours.env), (original, env)):
                if (lines := output(words, within).count("\n")) < LISTED:
                    raise RuntimeError(f"{words} printed only {lines} lines")
            fast, slow = interleave(9, partial(timed, command, ours.env), partial(timed, original, env))
            compare(f"{LISTED:,} jobs, `{' '.join(command)}`", "ms", fast, f"`{' '.join(original)}`", slow)

        race(["fairing", "jobs"], ["squeue"], in_slurm)
        controller = int(Path(in_slurm["SLURM_CONF"]).with_name("run").joinpath("slurmctld.pid").read_text())
        for what, field in (("resident", "VmRSS"), ("private", "RssAnon")):
            small, large = (Samples([mebibytes(pid, field)]) for pid in (ours.pid, controller))
            compare(f"{LISTED:,} jobs, the manager's {what} memory", "MiB", small, "Slurm", large)
        race(["squeue"], ["squeue"], in_slurm)
        race(["qstat"], ["qstat"], in_gridengine)
        for env in (ours.env, in_slurm):
            output(["scancel", "--user", "root"], env)
        race(["sacct"], ["sacct", "-c"], in_slurm)


def million() -> None:
    """The short queue is filled anew for each round, and runs out at its end."""
    with site() as long, site() as short:
        long.fill(QUEUED, USERS)

        def drain_short() -> float:
            short.fill(DRAINED, USERS)
            return short.drain(DRAINED)

        behind, alone = interleave(5, partial(long.drain, DRAINED), drain_short)
        peak = mebibytes(long.pid, "VmHWM")
    header(f"Separate jobs of {USERS:,} users", "Jobs/s", "Share", "Manager's peak, MiB")
    row(f"{DRAINED:,}, until the queue is empty", alone, "", "")
    row(f"{QUEUED:,}", behind, f"{behind.median / alone.median:.0%}", figure(peak))


@contextlib.contextmanager
def polling(command: str, env: Env) -> Iterator[None]:
    loop = f"for _ in $(seq {POLLERS}); do while {command} >/dev/null; do :; done & done; wait"
    with subprocess.Popen(["sh", "-c", loop], env=env, start_new_session=True) as loops:
        try:
            yield
            if loops.poll() is not None:
                raise RuntimeError(f"`{command}` has failed")
        finally:
            os.killpg(loops.pid, signal.SIGTERM)


def pollers() -> None:
    """Pollers also take processors from `submit` itself. A twin that nobody polls shows what the manager adds."""
    header(f"{POLLERS} loops, {POLLED:,} jobs", "Submit to that manager, ms", "To its twin, ms", "Times as long")
    with site() as polled, site() as twin:
        polled.fill(POLLED)
        twin.fill(POLLED)
        for command in (None, "fairing jobs", f"fairing jobs {POLLED // 2}"):
            with polling(command, polled.env) if command else contextlib.nullcontext():
                busy, idle = interleave(300, partial(timed, SUBMIT, polled.env), partial(timed, SUBMIT, twin.env))
            row(f"`{command}`" if command else "None", busy, idle, ratio(busy, idle))
