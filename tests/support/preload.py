"""The imports and settings of the fork server in `forked_cli`."""

import atexit
import os

import torch

import stages.pipeline  # noqa: F401
from docengine.detectors import compat
from docengine.priors.llm import provider
from docengine.training import train  # noqa: F401
from docengine.training.hooks import checkpoints

compat.register_mmdet()
provider.import_litellm()
# Give a training run of a few steps checkpoints, and make its weights deterministic.
checkpoints.CHECKPOINT_INTERVAL_SECONDS = 0
torch.set_num_threads(1)
atexit.register(os._exit, 0)  # interpreter shutdown would take seconds
