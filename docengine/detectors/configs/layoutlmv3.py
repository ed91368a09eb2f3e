"""The paper's detector with a LayoutLMv3 backbone, which takes words and pixels. It requires a GPU.

The pretrained weights, and any model trained from them, are non-commercial (CC BY-NC-SA 4.0).
"""

_base_ = "./swiftformer-detr.py"

page_input = {"long_side": 800, "words": True}
pages_per_step = 2

model = {
    "type": "WordReadingDINO",
    "data_preprocessor": {"mean": [127.5] * 3, "std": [127.5] * 3},
    "backbone": {
        "_delete_": True,
        "type": "LayoutLMv3Backbone",
        "source": "microsoft/layoutlmv3-base",
        "out_channels": 256,
    },
    "neck": {"in_channels": [256] * 3},
}

optim_wrapper = {"paramwise_cfg": {"custom_keys": {"backbone.body": {"lr_mult": 0.1}}}}
