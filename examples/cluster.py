"""Runs a translated function on a Dask cluster. It needs `pip install "dask[distributed]"`.

The cluster here is two processes on this machine. For more machines, give `Client` the address of a scheduler.
"""

import numpy as np
from dask.distributed import Client, LocalCluster

import sot


@sot.symbolic_translate
def escaped_share(seed, walkers=20_000, steps=400):
    """The share of random walkers that ever get further than 30 from their start."""
    random = np.random.default_rng(seed)
    position, has_escaped = np.zeros(walkers), np.zeros(walkers, bool)
    for _ in range(steps):
        position += 4.0 * (random.random(walkers) - 0.5)
        has_escaped |= np.abs(position) > 30.0
    return has_escaped.mean()


def describe_worker():
    return f"native runs: {sot.stats().native_runs}, threads: {sot.utils.ENV_NUM_THREADS.get()}"


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        shares = client.gather(client.map(escaped_share, range(8)))
        print(f"{np.mean(shares):.1%} escape")
        print("Same as NumPy:", shares == [escaped_share.__wrapped__(seed) for seed in range(8)])
        print(*client.run(describe_worker).values(), sep="\n")
