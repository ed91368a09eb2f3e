import torch

from docengine.detectors import compat
from docengine.training.runner import QuietRunner


def test_runners_have_separate_visualizers_and_logs(tmp_path):
    compat.register_mmdet()
    first, second = (QuietRunner(model=torch.nn.Linear(1, 1), work_dir=tmp_path / name) for name in "ab")
    first.logger.info("only for the first")
    assert first.visualizer is not second.visualizer
    assert ["only for" in (tmp_path / name / "training.log").read_text() for name in "ab"] == [True, False]
