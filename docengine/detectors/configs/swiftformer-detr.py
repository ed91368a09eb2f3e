"""The paper's light detector: an ImageNet SwiftFormer backbone, 3 + 3 transformer layers, 100 queries.

The transformer is DINO's, the fastest-converging DETR variant in MMDetection. It requires a GPU.
"""

_base_ = "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"

page_input = {"long_side": 800}
pages_per_step = 4

model = {
    "type": "LayoutDINO",
    "num_queries": 100,
    "data_preprocessor": {"pad_size_divisor": 32},
    "backbone": {
        "_delete_": True,
        "type": "TimmBackbone",
        "model_name": "swiftformer_l1.dist_in1k",
        "out_indices": (1, 2, 3),
    },
    "neck": {"in_channels": [96, 192, 384]},
    "encoder": {"num_layers": 3},
    "decoder": {"num_layers": 3},
    "bbox_head": {
        "type": "SoftDINOHead",
        "loss_cls": {"type": "FocalLoss", "loss_weight": 1.0},
        "loss_bbox": {"type": "L1Loss", "loss_weight": 5.0},
        "loss_iou": {"type": "GIoULoss", "loss_weight": 2.0},
    },
    "test_cfg": {"max_per_img": 100},
}

# The domain gap from ImageNet is large, so the backbone's `lr_mult` is 0.5 instead of DINO's 0.1.
optim_wrapper = {"optimizer": {"lr": 2e-4}, "paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.5}}}}

# Use docengine's schedule instead of the base's, which is tuned for COCO.
param_scheduler = []
