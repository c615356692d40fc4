"""`volparts download`."""

from typing import Any


def run(_: list[str], config: dict[str, Any]) -> int:
    from volparts.cues.backbone import locate_backbone

    print("The backbone is in", locate_backbone(config["backbone"]))
    return 0
