"""The rank library beside UCX and libfabric, each process on a core of its own."""

import json
import os
import socket
import subprocess
import time
from functools import partial

from results import compare
from tools import FAIRING, ROOT, fairing, interleave, output, program

# Debian's UCX and libfabric are years behind. Its fi_pingpong runs against the newer library.
PEERS = ROOT / "target/conda/fabrics"
LIBFABRIC = {"LD_LIBRARY_PATH": str(PEERS / "lib"), "FI_TCP_MAX_SAVED": "20000", "FI_TCP_IFACE": "lo"}
UCX = {"tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}, "shm": {"UCX_TLS": "posix,cma"}}
UCX_TUNED = {"UCX_RNDV_THRESH": "inf", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
MIB = 1 << 20
TESTS = {
    "rate": ("8 B message rate", "million/s"),
    "latency": ("8 B latency", "µs"),
    "bandwidth": ("1 MiB bandwidth", "GiB/s"),
    "match": ("An exact match among 10,000", "µs"),
    "match-masked": ("A masked match among 10,000", "µs"),
}


def install():
    if not PEERS.exists():
        source = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", "--yes", "--prefix", PEERS, *source, "ucx", "libfabric"], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def client_of(server, client, port, env):
    """Runs the pair, and returns the words of the client's last line."""
    with subprocess.Popen(server, env={**os.environ, **env}, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not output(["ss", "-Hlt", f"sport = {port}"]):
                time.sleep(0.01)
            return output(client, env).strip().splitlines()[-1].split()
        finally:
            process.terminate()


def ucx(transport, test, size, count):
    port, perftest = free_port(), str(PEERS / "bin/ucx_perftest")
    env = UCX[transport] | (UCX_TUNED if test == "bandwidth" else {})
    work = ["-t", "tag_lat" if test == "latency" else "tag_bw", "-s", str(size), "-n", str(count), "-w", str(count // 10)]
    server, client = [perftest, "-c", "0", "-p", port], [perftest, "127.0.0.1", "-c", "1", "-p", port, "-f", *work]
    *_, latency, _, _, _, rate = map(float, client_of(server, client, port, env)[-5:])
    return {"latency": latency, "rate": rate / 1e6, "bandwidth": rate * size / (1 << 30)}[test]


def pingpong(provider, count):
    port = free_port()
    work = ["fi_pingpong", "-p", provider, "-e", "rdm", "-m", "tagged", "-S", "8", "-I", str(count)]
    server, client = ["taskset", "-c", "0", *work, "-B", port], ["taskset", "-c", "1", *work, "-P", port, "127.0.0.1"]
    words = client_of(server, client, port, LIBFABRIC)
    # Its own figure has only two decimals, so this takes the transfers per microsecond.
    return 1 / float(words[-1]) if provider == "shm" else float(words[-2])


def perftest(cluster, transport, test):
    command = f'exec taskset -c "$FAIRING_RANK" {FAIRING} perftest --json --transport {transport} --test {test}'
    value = json.loads(output([FAIRING, "run", "-n", "2", "sh", "-c", command], cluster))["value"]
    return value / 1e6 if test == "rate" else value


def messaging():
    fabric_match = program("fabric_match", package="libfabric")

    def match(provider, kind):
        return float(output([fabric_match, provider, kind], LIBFABRIC))

    with fairing(1, 2) as cluster:
        for test, transport, peer, theirs in [
            ("rate", "tcp", "UCX", partial(ucx, "tcp", "rate", 8, 100_000)),
            ("rate", "tls", "UCX, TCP", partial(ucx, "tcp", "rate", 8, 100_000)),
            ("rate", "shm", "UCX", partial(ucx, "shm", "rate", 8, 10_000_000)),
            ("latency", "tcp", "UCX", partial(ucx, "tcp", "latency", 8, 40_000)),
            ("latency", "tcp", "libfabric", partial(pingpong, "tcp", 40_000)),
            ("latency", "tls", "UCX, TCP", partial(ucx, "tcp", "latency", 8, 40_000)),
            ("latency", "shm", "UCX", partial(ucx, "shm", "latency", 8, 1_000_000)),
            ("latency", "shm", "libfabric", partial(pingpong, "shm", 500_000)),
            ("bandwidth", "tcp", "UCX", partial(ucx, "tcp", "bandwidth", MIB, 2000)),
            ("bandwidth", "tls", "UCX, TCP", partial(ucx, "tcp", "bandwidth", MIB, 2000)),
            ("bandwidth", "shm", "UCX", partial(ucx, "shm", "bandwidth", MIB, 5000)),
            ("match", "shm", "libfabric", partial(match, "shm", "exact")),
            ("match", "tcp", "libfabric", partial(match, "tcp", "exact")),
            ("match-masked", "shm", "libfabric", partial(match, "shm", "masked")),
            ("match-masked", "tcp", "libfabric", partial(match, "tcp", "masked")),
        ]:
            ours, other = interleave(5, partial(perftest, cluster, transport, test), theirs)
            title, unit = TESTS[test]
            compare(f"{title}, {transport}", unit, ours, peer, other)
