"""A manager with a long queue: its memory, and how soon it serves again after `kill -9`."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tools import FAIRING, ROOT, Samples, figure, header, output, row

SIZES = (10_000, 100_000, 1_000_000)
ROUNDS = 3
FILL_QUEUE = ROOT / "target/release/examples/fill_queue"


@contextlib.contextmanager
def manager(env, slots=1, prefix=()):
    """Yields the agent, and the milliseconds from its start until it had accepted a job."""
    start = time.perf_counter()
    ports = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    command = [*prefix, FAIRING, "agent", "--name", "n1", "--slots", str(slots), *ports]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as agent:
        try:
            submit = [FAIRING, "submit", "--hold", "--", "true"]
            while subprocess.run(submit, env=env, capture_output=True, check=False).returncode != 0:
                if agent.poll() is not None:
                    raise RuntimeError(f"the agent exited with {agent.returncode}")
                time.sleep(0.01)
            yield agent, (time.perf_counter() - start) * 1000
        finally:
            agent.kill()


def mebibytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def note_keeper(folder):
    """As a job's script, it prepares for `end_keeper`."""
    return f"echo $PPID > {folder}/keeper.pid"


def end_keeper(folder):
    # One that holds nothing goes when its agent does.
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(Path(folder, "keeper.pid").read_text()), signal.SIGTERM)
    output(["flock", f"{folder}/private/keeper.lock", "true"])


def measure(jobs):
    # A killed agent's helper may still be writing the machine's topology there.
    with tempfile.TemporaryDirectory(prefix="restart", ignore_cleanup_errors=True) as folder:
        env = {**os.environ, "FAIRING_DIR": folder}
        blocker = f"{note_keeper(folder)}; exec sleep 3600"
        with manager(env) as (agent, _):
            # It takes the only slot, so that all the others wait.
            output([FAIRING, "submit", "--output", "/dev/null", "--", "sh", "-c", blocker], env)
            start = time.perf_counter()
            subprocess.run([FILL_QUEUE, str(jobs)], env=env, check=True)
            rate, filled = jobs / (time.perf_counter() - start), mebibytes(agent.pid, "VmHWM")
        times = []
        for _ in range(ROUNDS):
            with manager(env) as (agent, milliseconds):
                times.append(milliseconds)
                recovered = mebibytes(agent.pid, "VmHWM")
        size = Path(folder, "private/store.db").stat().st_size / 2**20
        end_keeper(folder)
    row(f"{jobs:,}", figure(rate), figure(filled), Samples(times), figure(recovered), figure(size))


def restart():
    header("Queued jobs", "Submissions/s", "Peak MiB, filling", "Restart, ms", "Peak MiB, restart", "Store, MiB")
    for jobs in SIZES:
        measure(jobs)
