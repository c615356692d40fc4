"""The structured config of `volparts train`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from volparts.common.errors import VolpartsError
from volparts.common.paths import checkpoint_folder, vocabulary_file
from volparts.config.checks import between, one_of
from volparts.config.commands import Config
from volparts.config.settings import InferenceSettings, Settings


@dataclass(kw_only=True)
class SpacesConfig:
    entries: int = between(8)
    views: int = between(50)
    components: int = between(1, 2048)
    classifier_steps: int = between(10)


@dataclass(kw_only=True)
class FeaturesConfig:
    distances: bool
    boundaries: bool
    complexity: bool
    alignment: bool
    regions: bool
    normals: bool
    traits: bool


@dataclass(kw_only=True)
class Schedule:
    scenes: int = between(1)
    validation_scenes: int = between(1)
    epochs: int = between(1)
    batch: int = between(1)
    learning_rate: float = between(1e-9, 1)


@dataclass(kw_only=True)
class CrfConfig(Schedule):
    objective: str = one_of("joint", "separate", "end_to_end")
    calibration_scenes: int = between(0)
    test_scenes: int = between(0)
    compounds: bool
    photo_repeats: int = between(1, 1000)
    width: int = between(1)


@dataclass(kw_only=True)
class CueNetworkConfig(Schedule):
    further: bool
    vocabulary: str
    weights: dict[str, Any]
    width: int = between(20)
    solids_width: int = between(8)


@dataclass(kw_only=True)
class LabellerConfig(Schedule):
    features: str = one_of("cues", "paper")
    superpixels: str = one_of("edges", "colour")
    pairwise: bool
    poor_fit: float = between(0, 1)
    ridge: float = between(0)
    balance: float = between(0, 1)
    network_share: float = between(0, 1)
    part_weights: dict[str, float]


@dataclass(kw_only=True)
class RecipeConfig:
    cue_rounds: int = between(1, 100)
    later_rate: float = between(1e-3, 1)
    classic_scenes: int = between(1)
    classic_threshold: float = between(0, 1)
    classic_tolerance: float = between(0, 1)


@dataclass(kw_only=True)
class TrainConfig(Config):
    task: str = one_of("parts", "cues", "surfaces", "all")
    output: str
    seed: int = between(0, 2**32 - 1)
    vocabulary: str
    data: Any  # a list of names, once it is built
    test: Any
    T: int
    renderer: str = one_of("auto", "pytorch3d", "torch")
    workers: int | None = between(0, 1024)
    spaces: SpacesConfig
    inference: InferenceSettings
    features: FeaturesConfig
    crf: CrfConfig
    cue_network: CueNetworkConfig
    surfaces: LabellerConfig
    recipe: RecipeConfig
    trainer: dict[str, Any]

    def __post_init__(self) -> None:
        self.data, self.test = ([names] if isinstance(names, str) else names for names in (self.data, self.test))

    @property
    def settings(self) -> Settings:
        return Settings(T=self.T, **asdict(self.inference))

    def check(self) -> None:
        super().check()
        _ = self.settings
        if not (self.data and self.cache and self.cues):
            raise VolpartsError("training needs data, cues and a cache")
        if self.cues == "classic" and self.task == "cues":
            raise VolpartsError("classic cues have nothing to train: use task=parts")
        if self.task == "all" and (self.cues == "classic" or self.data != ["rendered"]):
            raise VolpartsError("task=all needs cues=learned and data=rendered")
        if self.crf.objective == "end_to_end" and self.cues == "classic":
            raise VolpartsError("crf.objective=end_to_end needs cues=learned")
        if self.cue_network.width % 4 or self.cue_network.solids_width % 4:
            raise VolpartsError("cue_network.width and cue_network.solids_width must each be a multiple of 4")
        if not (self.features.distances or self.features.normals):
            raise VolpartsError("labels need features.distances or features.normals")
        vocabulary_file(self.vocabulary)
        vocabulary_file(self.cue_network.vocabulary)
        checkpoint_folder(self.checkpoint, self.cues)
        for key, names in (("data", self.data), ("test", self.test)):
            for name in names:
                if (key, name) != ("data", "rendered") and not Path(name).expanduser().is_file():
                    raise VolpartsError(f"{key}: there is no manifest {name}")
        self._check_memory()

    def _check_memory(self) -> None:
        """Refuse sizes that would not fit. The bytes are rough, and for the paper's five volumes."""
        spaces = self.spaces
        crf = self.crf
        network = self.cue_network
        graphs = max(min(crf.batch, crf.scenes), 100)
        trains_cues = self.task in ("cues", "all")
        needs = {
            "spaces.views": 250_000 * spaces.views,
            "T and spaces.entries": 200 * self.T * min(spaces.entries, 20 * spaces.views),
            "crf.width and crf.batch": crf.width * (200 * crf.width + 50_000 * graphs),
            "cue_network.width and cue_network.batch": 500_000 * network.width * network.batch * trains_cues,
        }
        for keys, size in needs.items():
            if size > (memory := psutil.virtual_memory().total):
                raise VolpartsError(
                    f"{keys} would need about {size / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}"
                )
