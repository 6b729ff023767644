"""A Dask cluster of real processes on loopback. As a program, it is the scheduler's process."""

import contextlib
import os
import signal
import subprocess
import sys

DEVICE = "cluster:0"


class Cluster:
    def __init__(self, folder, workers=2, memory_limit="1GiB", port=0):
        self.process = subprocess.Popen(
            [sys.executable, __file__, str(workers), memory_limit, str(port), str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address.startswith("tcp://127.0.0.1:")
        self.port = int(self.address.rpartition(":")[2])

    def client(self):
        import distributed

        return distributed.Client(self.address, set_as_default=False)

    def kill(self):
        """The scheduler and its workers, which are the whole of their process group."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.stdout.close()
        with contextlib.suppress(OSError):
            self.process.stdin.close()


if __name__ == "__main__":
    import distributed

    with distributed.LocalCluster(
        n_workers=int(sys.argv[1]),
        threads_per_worker=1,
        memory_limit=sys.argv[2],
        scheduler_port=int(sys.argv[3]),
        local_directory=sys.argv[4],
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
    ) as cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
