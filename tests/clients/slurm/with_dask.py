"""dask-jobqueue: workers on two nodes, a task that fails, and jobs that are cancelled at the end."""

import os

from dask_jobqueue import SLURMCluster
from distributed import Client


def main() -> None:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = ["--host", "127.0.0.1", "--no-dashboard"]
    with (
        SLURMCluster(
            cores=2,
            processes=1,
            memory="1GB",
            log_directory="logs",
            scheduler_options=loopback,
            worker_extra_args=workers,
        ) as cluster,
        Client(cluster) as client,
    ):
        # There is room for two, so the third can only end by being cancelled.
        cluster.scale(jobs=3)
        client.wait_for_workers(2)
        print(sorted(client.run(os.getenv, "SLURMD_NODENAME").values()))
        print(sum(client.gather(client.map(pow, range(10), [2] * 10))))
        print(type(client.submit(divmod, 1, 0).exception()).__name__)


if __name__ == "__main__":
    main()
