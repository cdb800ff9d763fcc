"""What the suites share: clusters, probe programs, timing and tables."""

import contextlib
import functools
import http.client
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FAIRING = str(ROOT / "target/release/fairing")
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "check": True}


def output(command, env=None, folder=None):
    done = subprocess.run(
        command,
        env={**os.environ, **(env or {})},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def scrape(address: str) -> str:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def milliseconds(command, env=None):
    start = time.perf_counter()
    output(command, env)
    return (time.perf_counter() - start) * 1000


def build_example(name: str) -> None:
    command = ["cargo", "build", "--release", "--quiet", "--package", "fairing-tests", "--example", name]
    subprocess.run(command, cwd=ROOT, check=True)


@functools.cache
def program(name, compiler="cc", package=None):
    """Builds one of tests/programs."""
    binary = ROOT / "target/bench" / f"{name}.{compiler}"
    binary.parent.mkdir(parents=True, exist_ok=True)
    flags = output(["pkg-config", "--cflags", "--libs", package]).split() if package else []
    output([compiler, "-O2", "-pthread", ROOT / f"tests/programs/{name}.c", "-o", binary, *flags])
    return str(binary)


@contextlib.contextmanager
def fairing(hosts, slots):
    """Yields the environment that leads to a private cluster."""
    sizes = ["--hosts", str(hosts), "--slots", str(slots)]
    command = [FAIRING, "local", *sizes, "--", "sh", "-c", 'echo "$FAIRING_DIR"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        folder = cluster.stdout.readline().strip()
        yield {"FAIRING_DIR": folder, "PATH": f"{folder}/bin:{os.environ['PATH']}"}


@contextlib.contextmanager
def slurm(hosts, slots, settings=""):
    """Yields the environment that leads to a private Slurm."""
    script = ROOT / "tests/peers/slurm.sh"
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        env = {**os.environ, "BENCH_SLURM_EXTRA": f"{settings}\n{os.environ.get('BENCH_SLURM_EXTRA', '')}"}
        subprocess.run([script, "up", folder, str(hosts), str(slots)], env=env, **QUIET)
        try:
            yield {"SLURM_CONF": f"{folder}/slurm.conf"}
        finally:
            subprocess.run([script, "down", folder], **QUIET)


@contextlib.contextmanager
def gridengine(slots):
    """Yields the environment that leads to a private Grid Engine."""
    script = ROOT / "tests/peers/gridengine.sh"
    with tempfile.TemporaryDirectory(prefix="gridengine") as folder:
        subprocess.run([script, "up", folder, str(slots)], **QUIET)
        try:
            variables = output(["bash", "-c", 'source "$0/env.sh" && env --null', folder])
            yield dict(variable.split("=", 1) for variable in variables.split("\0") if variable)
        finally:
            subprocess.run([script, "down", folder], **QUIET)


class Samples:
    def __init__(self, values):
        self.values = values
        self.median = statistics.median(values)

    def __str__(self):
        return f"{figure(self.median)} ({figure(min(self.values))} to {figure(max(self.values))})"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def interleave(rounds, *measures):
    """Takes each measure in turn, after one round that is not counted."""
    table = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [Samples(column) for column in zip(*table[1:], strict=True)]


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
