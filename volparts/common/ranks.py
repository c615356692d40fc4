"""This process's place among those that torchrun or srun started together."""

import multiprocessing
import os
import threading
from functools import cache
from multiprocessing.process import BaseProcess
from typing import NamedTuple


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    on_node: int = 0
    per_node: int = 1


def launched_rank() -> Rank:
    variables = os.environ
    if "TORCHELASTIC_RUN_ID" in variables:
        return Rank(*(int(variables[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))
    # A lone process in a batch script sees the allocation's SLURM_NTASKS too, but only srun sets a step's.
    if "SLURM_STEP_NUM_TASKS" in variables and "SLURM_PTY_PORT" not in variables:
        tasks = int(variables["SLURM_STEP_NUM_TASKS"])
        nodes = int(variables.get("SLURM_STEP_NUM_NODES", 1))
        return Rank(int(variables["SLURM_PROCID"]), tasks, int(variables.get("SLURM_LOCALID", 0)), -(-tasks // nodes))
    return Rank()


@cache
def allowed_cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's quota."""
    import joblib  # slow to import

    return joblib.cpu_count()


def usable_cores() -> int:
    """Count this process's share of the machine's cores."""
    variables = os.environ
    allowed = shared = allowed_cores()
    if "SLURM_STEP_NUM_TASKS" in variables and "TORCHELASTIC_RUN_ID" not in variables:
        # Slurm may have bound each task to its own share already, so it is the node's cores that are divided.
        if "SLURM_CPUS_PER_TASK" in variables:
            return min(allowed, int(variables["SLURM_CPUS_PER_TASK"]))
        shared = int(variables.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)
    return max(min(allowed, shared // launched_rank().per_node), 1)


def end_with_parent() -> None:
    """Make a process that multiprocessing started exit when its parent does."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=[parent], daemon=True).start()
