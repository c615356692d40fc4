"""`volparts download`."""

from pathlib import Path

from volparts.common.outputs import write_together
from volparts.config.commands import DownloadConfig


def run(_: list[str], config: DownloadConfig) -> int:
    from volparts.cues.backbone import FILES, locate_backbone

    source = locate_backbone(config.backbone)
    # Hugging Face's own folder holds symbolic links, which a copy would leave dangling.
    folder = Path(config.output or Path(config.cache or "~/.cache/volparts", "dinov2-small")).expanduser()
    write_together(folder / FILES[0], {name: (source / name).read_bytes() for name in FILES})
    print("The backbone is in", folder)
    return 0
