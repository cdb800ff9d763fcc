"""Batch throughput, against the most that this machine can start."""

import json

from tools import FAIRING, fairing, header, interleave, milliseconds, output, program, row

TASKS = 20_000


def drain():
    spawn_floor = program("spawn_floor")
    submit = [FAIRING, "submit", "--wait", "--array", f"1-{TASKS}", "--output", "/dev/null", "--", "/bin/true"]
    with fairing(hosts=1, slots=16) as cluster:
        tracking = json.loads(output([FAIRING, "hosts", "--json"], cluster))[0]["tracking"]
        ours, floor = interleave(
            5,
            lambda: TASKS * 1000 / milliseconds(submit, cluster),
            lambda: float(output([spawn_floor, "vfork", "2", str(TASKS)]).split()[-2]),
        )
    header("Work", "Fairing, tasks/s", "`spawn_floor vfork 2`", "Share of the floor")
    row(f"{TASKS:,} x `/bin/true`, 16 slots, {tracking}", ours, floor, f"{ours.median / floor.median:.0%}")
