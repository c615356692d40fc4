"""This process's place among those that torchrun or srun started together."""

import os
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
    """Those of the scheduler's share, where there is one."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
