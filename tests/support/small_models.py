"""Reduced presets that a CPU can train, with random pretrained models saved in the real file formats."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import timm
import tokenizers
import transformers
from safetensors.torch import save_file

from docengine.config.presets import resolve_config_path

HIDDEN_SIZE = 64
FROM_SCRATCH_OPTIM_WRAPPER = {
    "optimizer": {"type": "AdamW", "lr": 1e-3, "weight_decay": 1e-4},
    "clip_grad": {"max_norm": 0.1},
}
"""A random backbone needs the full learning rate, and a small model needs a higher one."""
_SWIFTFORMER_OPTIONS = {"layers": [1, 1, 2, 1], "embed_dims": [16, 32, 64, 96]}


def write_swiftformer_config(directory: Path, long_side: int) -> str:
    """Save a small SwiftFormer in `directory`, and return the path of a config that uses it."""
    directory.mkdir(parents=True, exist_ok=True)
    model = timm.create_model("swiftformer_l1", **_SWIFTFORMER_OPTIONS)
    save_file(model.state_dict(), directory / "model.safetensors")
    backbone = {"source": str(directory), **_SWIFTFORMER_OPTIONS}
    channels = _SWIFTFORMER_OPTIONS["embed_dims"][1:]
    return _write_detr_config("swiftformer-detr", directory, long_side, backbone, channels)


def write_layoutlmv3_config(directory: Path, long_side: int, words: Iterable[str]) -> str:
    """Save a small LayoutLMv3 and a tokenizer trained on `words`, and return the path of its config."""
    tokenizer = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True)
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(words, vocab_size=1000, special_tokens=special_tokens, show_progress=False)
    config = transformers.LayoutLMv3Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=HIDDEN_SIZE,
        coordinate_size=HIDDEN_SIZE // 8,
        shape_size=HIDDEN_SIZE // 4,
        intermediate_size=2 * HIDDEN_SIZE,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=514,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    transformers.LayoutLMv3Model(config).save_pretrained(directory)
    tokenizer.save_model(str(directory))
    backbone = {"source": str(directory), "out_channels": HIDDEN_SIZE}
    return _write_detr_config("layoutlmv3", directory, long_side, backbone, [HIDDEN_SIZE] * 3)


def save_hugging_face_detector(
    directory: Path, image_size: int, model_type: str, classes: Sequence[str]
) -> Path:
    """Save a small transformers detector of `model_type` with its processor, and return `directory`."""
    resnet = {
        "hidden_sizes": [16, 32, 64, 96],
        "depths": [1] * 4,
        "layer_type": "basic",
        "embedding_size": 16,
    }
    options = {"d_model": HIDDEN_SIZE, "encoder_ffn_dim": 2 * HIDDEN_SIZE, "decoder_ffn_dim": 2 * HIDDEN_SIZE}
    options |= {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 50}
    if model_type == "detr":
        options["backbone_config"] = transformers.ResNetConfig(**resnet, out_indices=[4])
        size = {"shortest_edge": image_size, "longest_edge": 2 * image_size}
        processor = transformers.DetrImageProcessor(size=size)
    else:
        options |= {
            "backbone_config": transformers.RTDetrResNetConfig(**resnet, out_indices=[2, 3, 4]),
            "freeze_backbone_batch_norms": False,
            "encoder_in_channels": resnet["hidden_sizes"][1:],
            "encoder_hidden_dim": HIDDEN_SIZE,
            "hidden_expansion": 0.5,
            "decoder_in_channels": [HIDDEN_SIZE] * 3,
            "num_denoising": 30,
        }
        processor = transformers.RTDetrImageProcessor(size={"height": image_size, "width": image_size})
    config = transformers.AutoConfig.for_model(model_type, id2label=dict(enumerate(classes)), **options)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def write_config(directory: Path, preset: str | None, **overrides: object) -> str:
    """Write a config with the top-level keys in `overrides` and `preset` as its base, and return its path."""
    base = {"_base_": str(resolve_config_path(preset))} if preset else {}
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "detector.py"
    path.write_text("".join(f"{key} = {value!r}\n" for key, value in (base | overrides).items()))
    return str(path)


def _write_detr_config(
    preset: str, directory: Path, long_side: int, backbone: dict, channels: list[int]
) -> str:
    attention = {"embed_dims": HIDDEN_SIZE, "num_heads": 2}
    feed_forward = {"embed_dims": HIDDEN_SIZE, "feedforward_channels": 2 * HIDDEN_SIZE}
    layer = {"self_attn_cfg": attention, "ffn_cfg": feed_forward}
    model = {
        "backbone": backbone,
        "neck": {"in_channels": channels, "out_channels": HIDDEN_SIZE, "norm_cfg": {"num_groups": 8}},
        "encoder": {"layer_cfg": layer},
        "decoder": {"layer_cfg": layer | {"cross_attn_cfg": attention}},
        "positional_encoding": {"num_feats": HIDDEN_SIZE // 2},
        "bbox_head": {"embed_dims": HIDDEN_SIZE},
        "dn_cfg": {"group_cfg": {"num_dn_queries": 30}},
    }
    return write_config(
        directory,
        preset,
        model=model,
        page_input={"long_side": long_side},
        pages_per_step=1,
        optim_wrapper=FROM_SCRATCH_OPTIM_WRAPPER | {"_delete_": True},
    )
