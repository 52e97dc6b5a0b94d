"""The command `dask`, as a function that a new process can be given."""

import os
import sys


def run_dask(folder, *arguments):
    import dask.cli

    os.chdir(folder)
    # By default a worker spends 30 s trying to fetch the study from a dead one.
    dask.config.set({"distributed.scheduler.allowed-failures": 1, "distributed.comm.timeouts.connect": "3s"})
    sys.argv = ["dask", *map(str, arguments)]
    dask.cli.run_cli()
