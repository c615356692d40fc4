"""`volparts vocabulary`: a picture of a vocabulary's volumes, aspects and faces, or of its training scenes."""

from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from volparts.common.outputs import check_free, write_output
from volparts.common.paths import vocabulary_file
from volparts.common.progress import progress
from volparts.config import check_choice
from volparts.config.commands import VocabularyConfig
from volparts.io.formats import figure_bytes, picture_bytes

if TYPE_CHECKING:
    from volparts.vocabulary import Vocabulary


def run(arguments: list[str], config: VocabularyConfig) -> int:
    file = vocabulary_file(arguments[0])
    output = Path(config.output).expanduser()
    output = output if output.suffix else output / f"{file.stem}.png"
    suffixes = (".png", ".jpg") if config.scenes else (".png", ".jpg", ".svg", ".pdf")
    check_choice("the suffix of output", output.suffix, suffixes)
    check_free(output)
    from volparts.draw.vocabulary import draw_vocabulary
    from volparts.vocabulary import load_vocabulary

    vocabulary = load_vocabulary(file)
    if config.scenes:
        write_output(output, picture_bytes(_scenes(vocabulary, config), "PNG" if output.suffix == ".png" else "JPEG"))
    else:
        write_output(output, figure_bytes(draw_vocabulary(vocabulary), output.suffix[1:]))
    print("The picture is in", output)
    return 0


def _scenes(vocabulary: "Vocabulary", config: VocabularyConfig) -> Image.Image:
    from volparts.data.synthetic import render_scene
    from volparts.draw.sheets import contact_sheet

    numbers = progress(range(config.scenes), "Rendering scenes")
    scenes = (render_scene(vocabulary, "parts", number, layout=config.layout, size=(256, 256)) for number in numbers)
    return contact_sheet([("", Image.fromarray(scene.image)) for scene in scenes], 180, 8)
