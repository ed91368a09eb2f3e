"""Tests of parsing and fingerprinting detector configs without torch."""

import subprocess
import sys

import pytest

from docengine.config.detector_file import (
    compute_config_digest,
    compute_released_config_digest,
    config_reads_words,
    find_load_from,
    parse_config_file,
    select_training_values,
)
from docengine.config.presets import resolve_config_path
from docengine.errors import UserError
from docengine.files import compute_file_digest

MODEL = "model = dict(type='Stub')\n"
YOLOX = "_base_ = 'mmdet::yolox/yolox_tiny_8xb8-300e_coco.py'\n"


def write_file(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    return path


@pytest.mark.parametrize(
    ("file_name", "source", "options", "expected"),
    [
        ("a.py", MODEL + "flag = 1 < 2\npage_input = dict(words=flag)", {}, True),
        ("a.py", "_base_ = 'base.py'", {}, True),
        ("a.py", "_base_ = 'base.py'\npage_input = dict(words=False)", {}, False),
        ("a.py", "_base_ = 'base.py'", {"page_input.words": False}, False),
        ("a.yaml", "_base_: base.py", {}, True),
        ("a.py", MODEL + "# keywords = True\nwords = True\nother = dict(words=True)", {}, False),
    ],
)
def test_word_input_comes_from_the_parsed_config(tmp_path, file_name, source, options, expected):
    write_file(tmp_path / "base.py", MODEL + "page_input = dict(words=True)")
    assert config_reads_words(str(write_file(tmp_path / file_name, source)), options) is expected


def test_parsing_a_config_with_mmdetection_bases_imports_no_torch():
    script = (
        "import sys\nfrom docengine.config.detector_file import config_reads_words\n"
        "print(config_reads_words('layoutlmv3'), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]


def test_invalid_config_raises_with_its_path(tmp_path):
    with pytest.raises(UserError, match=r"a\.py"):
        config_reads_words(str(write_file(tmp_path / "a.py", "page_input = dict(")))


def test_digest_depends_only_on_used_values(tmp_path):
    def compute_digest(source):
        return compute_config_digest(write_file(tmp_path / "a.py", source))

    initial_digest = compute_digest(MODEL)
    assert compute_digest("# A comment.\nmodel = {'type': 'St' + 'ub'}\nwork_dir = 'x'") == initial_digest
    assert compute_digest(MODEL + "custom_hooks = [dict(type='EMAHook')]") != initial_digest
    assert compute_digest(MODEL + "test_pipeline = [dict(type='Resize', scale=(9, 9))]") != initial_digest


def test_released_digest_survives_rewording_a_preset_but_not_newly_honoured_keys(tmp_path):
    path = write_file(tmp_path / "a.py", f"_base_ = {str(resolve_config_path('dense'))!r}\n")
    assert compute_released_config_digest(path) == compute_file_digest(path) + "7888306f83b08834"
    assert compute_released_config_digest(write_file(path, MODEL + "load_from = 'a.pth'")) is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (YOLOX + "# lr = 1", 64),
        (YOLOX + "auto_scale_lr = dict(enable=False)", None),
        (YOLOX + "optim_wrapper = dict(optimizer=dict(lr=1e-3))", None),
        (MODEL + "auto_scale_lr = dict(enable=True, base_batch_size=16)", 16),
    ],
)
def test_learning_rate_is_scaled_if_enabled_or_inherited_from_mmdetection(tmp_path, source, expected):
    config = parse_config_file(write_file(tmp_path / "a.py", source))
    assert select_training_values(config).get("base_batch_size") == expected


def test_presets_inherit_no_schedule():
    for path in resolve_config_path("dense").parent.glob("*.py"):
        assert select_training_values(parse_config_file(path)) == {}


def test_relative_load_from_is_found_in_an_ancestor_of_the_config(tmp_path):
    checkpoint = write_file(tmp_path / "weights" / "a.pth", "")
    config = write_file(tmp_path / "configs" / "a.py", MODEL + "load_from = 'weights/a.pth'")
    assert find_load_from(str(config)) == checkpoint
