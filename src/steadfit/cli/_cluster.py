"""`--cluster`, which hands joblib's tasks to Dask."""

from collections.abc import Iterator
from contextlib import contextmanager

from steadfit._errors import InputError

_PATIENCE = 10  # Seconds.


@contextmanager
def using_cluster(address: str | None) -> Iterator[None]:
    """Connect to a scheduler for the block. None changes nothing."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--cluster needs Dask: pip install 'steadfit[cluster]', or in a clone "
            "./run install cluster."
        ) from None
    try:
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give its address, such as "
            "tcp://HOST:8786."
        ) from None
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=_PATIENCE):
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no worker. Start one first.")
        yield
