"""SwinDocSegmenter with an ImageNet Swin-T backbone, 3 + 3 layers of width 128, and 100 queries."""

_base_ = "swindocseg-large.py"

page_input = {"long_side": 800}

_attention = {"embed_dims": 128, "num_heads": 4}
_deformable = {**_attention, "num_levels": 4}
_feed_forward = {"embed_dims": 128, "feedforward_channels": 512}

model = {
    "num_queries": 100,
    "num_feature_levels": 4,
    "recompute": False,
    "backbone": {
        "source": "microsoft/swin-tiny-patch4-window7-224",
        "embed_dims": 96,
        "depths": [2, 2, 6, 2],
        "num_heads": [3, 6, 12, 24],
        "window_size": 7,
        "drop_path_rate": 0.1,
    },
    "neck": {"in_channels": [192, 384, 768], "out_channels": 128, "num_outs": 4},
    "encoder": {"num_layers": 3, "layer_cfg": {"self_attn_cfg": _deformable, "ffn_cfg": _feed_forward}},
    "decoder": {
        "num_layers": 3,
        "layer_cfg": {"self_attn_cfg": _attention, "cross_attn_cfg": _deformable, "ffn_cfg": _feed_forward},
    },
    "positional_encoding": {"num_feats": 64},
    "bbox_head": {"embed_dims": 128, "mask_dims": 64, "mask_points": 2048},
}
