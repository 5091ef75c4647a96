"""What can be told about the ranks without loading MPI: launchers leave it in the environment."""

import os

import psutil


def launched_ranks() -> int:
    return int(os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or 1)


def usable_cores() -> set[int]:
    """The cores that this process may run on. macOS does not say, so there it is all of them."""
    process = psutil.Process()
    return set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(psutil.cpu_count() or 1))


def is_first() -> bool:
    """Whether this is the process that speaks for all of them."""
    return int(os.environ.get("PMI_RANK") or os.environ.get("PMIX_RANK") or 0) == 0
