"""`volparts vocabulary`: a picture of a vocabulary's volumes, aspects and faces."""

from pathlib import Path

from volparts.common.outputs import check_free, write_output
from volparts.common.paths import vocabulary_file
from volparts.config import check_choice
from volparts.config.commands import VocabularyConfig
from volparts.io.formats import figure_bytes


def run(arguments: list[str], config: VocabularyConfig) -> int:
    file, output = vocabulary_file(arguments[0]), Path(config.output).expanduser()
    output = output if output.suffix else output / f"{file.stem}.png"
    check_choice("the suffix of output", output.suffix, (".png", ".jpg", ".svg", ".pdf"))
    check_free(output)
    from volparts.draw.vocabulary import draw_vocabulary
    from volparts.vocabulary import load_vocabulary

    write_output(output, figure_bytes(draw_vocabulary(load_vocabulary(file)), output.suffix[1:]))
    print("The picture is in", output)
    return 0
