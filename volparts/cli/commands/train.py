"""`volparts train`."""

from volparts.config.training import TrainConfig


def run(_: list[str], config: TrainConfig) -> int:
    from volparts.experiments.training.recipe import train_all
    from volparts.experiments.training.tasks import train

    print("The model is in", (train_all if config.task == "all" else train)(config))
    return 0
