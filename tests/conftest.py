import os

import pytest
import torch
from staging import frozen_checkpoint
from transformers import Dinov2Config, Dinov2Model

import volparts
from volparts.common.paths import CHECKPOINTS

# Subprocesses run from other folders.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(CHECKPOINTS.parent), os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def frozen():
    """A checkpoint for true cues. Its CRF is never retrained, and its aspects follow from the vocabulary alone."""
    return frozen_checkpoint()


@pytest.fixture(scope="session")
def model():
    """The shipped weights."""
    return volparts.load()


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    config = Dinov2Config(hidden_size=16, num_hidden_layers=4, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder)
    return folder
