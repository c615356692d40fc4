"""`volparts vocabulary`: a picture of a vocabulary's volumes, aspects and faces."""

from pathlib import Path
from typing import Any

from volparts.io.formats import write_figure
from volparts.paths import vocabulary_file
from volparts.settings import check_choice


def run(arguments: list[str], config: dict[str, Any]) -> int:
    file, output = vocabulary_file(arguments[0]), Path(config["output"]).expanduser()
    output = output if output.suffix else output / f"{file.stem}.png"
    check_choice("the suffix of output", output.suffix, (".png", ".jpg", ".svg", ".pdf"))
    from volparts.draw.vocabulary import draw_vocabulary
    from volparts.vocabulary import load_vocabulary

    write_figure(output, draw_vocabulary(load_vocabulary(file)))
    print("The picture is in", output)
    return 0
