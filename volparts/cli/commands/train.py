"""`volparts train`."""

from volparts.config.training import TrainConfig


def run(_: list[str], config: TrainConfig) -> int:
    from volparts.experiments.training.tasks import train

    print("The model is in", train(config))
    return 0
