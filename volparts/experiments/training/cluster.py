"""Lightning under a scheduler: its ranks, and its signal to stop."""

import os
import signal
import threading
from typing import Any

import lightning
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from volparts.common.ranks import end_with_parent
from volparts.experiments.training.run import Run


def parallelism(run: Run) -> dict[str, Any]:
    """Return the Trainer's arguments for this process's place among the ranks."""
    rank = run.rank
    device = run.device
    options = {"accelerator": device.type, "devices": [device.index] if device.type == "cuda" else 1}
    if rank.total == 1:  # Lightning would take a lone process in a Slurm allocation for the first of many
        return options | {"plugins": [LightningEnvironment()]}
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return options | {"devices": rank.per_node, "num_nodes": rank.total // rank.per_node, "strategy": "ddp"}
    return options | {"num_nodes": rank.total, "strategy": "ddp", "plugins": [_SlurmTasks(auto_requeue=False)]}


class _SlurmTasks(SLURMEnvironment):
    """Each task of srun counts as a node with one device, however tasks are spread and whichever GPUs they see."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning demands --ntasks-per-node here."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Lightning demands here that the Trainer's nodes are Slurm's."""

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST")  # a step need not start on its job's first node
        return os.environ.get("MASTER_ADDR") or (
            self.resolve_root_node_address(nodes) if nodes else super().main_address
        )

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()


class DieOnSigterm(lightning.Callback):
    """Lightning catches SIGTERM and exits with status 0, which a scheduler takes for a finished run."""

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        if trainer.world_size > 1:  # the signal may reach only the process that spawned the ranks
            end_with_parent()

    def on_train_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)

    on_validation_start = on_train_start
