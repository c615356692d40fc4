"""This process's place among those that torchrun or srun started together."""

import multiprocessing
import os
import threading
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
        tasks, nodes = int(variables["SLURM_STEP_NUM_TASKS"]), int(variables.get("SLURM_STEP_NUM_NODES", 1))
        return Rank(int(variables["SLURM_PROCID"]), tasks, int(variables.get("SLURM_LOCALID", 0)), -(-tasks // nodes))
    return Rank()


def usable_cores() -> int:
    """This process's share of the machine's."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    variables, shared = os.environ, allowed
    if "SLURM_STEP_NUM_TASKS" in variables and "TORCHELASTIC_RUN_ID" not in variables:
        # Slurm may have bound each task to its own share already, so it is the node's cores that are divided.
        if "SLURM_CPUS_PER_TASK" in variables:
            return min(allowed, int(variables["SLURM_CPUS_PER_TASK"]))
        shared = int(variables.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)
    return max(min(allowed, shared // launched_rank().per_node), 1)


def end_with_parent() -> None:
    """In a process that multiprocessing started."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=[parent], daemon=True).start()
