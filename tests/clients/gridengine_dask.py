"""dask-jobqueue's SGECluster: work on two hosts, a task that fails, and workers that are deleted."""

import os

from dask_jobqueue import SGECluster
from distributed import Client

LOOPBACK = "127.0.0.1:0"


def main() -> None:
    cluster = SGECluster(
        cores=2,
        processes=1,
        memory="1GB",
        queue="all.q",
        walltime="00:10:00",
        log_directory="logs",
        interface="lo",
        nanny=False,
        job_extra_directives=["-pe smp 2"],
        worker_extra_args=["--no-dashboard", "--dashboard-address", LOOPBACK],
        scheduler_options={"dashboard": False, "dashboard_address": LOOPBACK},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(*sorted(client.run(os.getenv, "HOSTNAME").values()))
        print(client.submit(sum, client.map(pow, range(100), [2] * 100)).result())
        print(type(client.submit(divmod, 1, 0).exception()).__name__)


if __name__ == "__main__":
    main()
