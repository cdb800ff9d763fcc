"""Parsl: a block of two nodes under srun, an app that fails, and a job that fails."""

import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SimpleLauncher, SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def share(whole: int, parts: int) -> tuple[int, str]:
    import os

    return whole // parts, os.environ["SLURM_STEP_NODELIST"]


def main() -> None:
    provider = SlurmProvider(nodes_per_block=2, mem_per_node=1, launcher=SrunLauncher(), cmd_timeout=100)
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    with parsl.load(parsl.Config(executors=[executor], strategy="none")):
        print(share(12, 3).result(), type(share(1, 0).exception()).__name__)

    provider = SlurmProvider(launcher=SimpleLauncher(), cmd_timeout=100)
    provider.script_dir = "."
    job = provider.submit("exit 3", 1)
    while not (status := provider.status([job])[0]).terminal:
        time.sleep(0.1)
    print(status.state.name)


if __name__ == "__main__":
    main()
