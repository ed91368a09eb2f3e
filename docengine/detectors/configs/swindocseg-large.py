"""SwinDocSegmenter as in the paper: Swin-L, 1,024 pixels, 300 queries. It requires a GPU.

The neck and the transformer match MMDetection's DINO-Swin, so its COCO checkpoint can initialize them.
"""

_base_ = "mmdet::dino/dino-5scale_swin-l_8xb2-12e_coco.py"

page_input = {"long_side": 1024}
pages_per_step = 2
with_masks = True

model = {
    "type": "SwinDocSegmenter",
    "num_queries": 300,
    "recompute": True,
    "data_preprocessor": {"pad_size_divisor": 32},
    "backbone": {
        "_delete_": True,
        "type": "PretrainedSwin",
        "source": "timm/swin_large_patch4_window12_384.ms_in22k",
        "embed_dims": 192,
        "depths": [2, 2, 18, 2],
        "num_heads": [6, 12, 24, 48],
        "window_size": 12,
        "drop_path_rate": 0.2,
        "frozen_stages": -1,
    },
    "bbox_head": {
        "type": "SwinDocSegHead",
        "outlines": False,
        "mask_dims": 256,
        # The paper's components.
        "low_level_contrast": True,
        "high_level_contrast": True,
        "contrastive_denoising": True,
        "mask_denoising": True,  # the denoising queries also reconstruct masks
        "mask_matching": True,  # the matching cost includes the mask terms
        "decaying_mask_weight": True,  # applies during domain adaptation
        "temperature": 0.1,
        "contrast_weight": 1.0,
        "mask_weight": 5.0,
        "dice_weight": 5.0,
        "first_mask_factor": 3.0,  # the initial multiplier of `mask_weight` and `dice_weight`
        "mask_points": 12544,  # the number of points sampled for the mask losses
        "loss_cls": {"loss_weight": 4.0},
        "loss_bbox": {"loss_weight": 5.0},
        "loss_iou": {"loss_weight": 2.0},
    },
    # The paper's λe. Positive queries shift each edge by up to λp = λe / 2, as a fraction of the box size.
    "dn_cfg": {"box_noise_scale": 0.2},
    "train_cfg": {
        "assigner": {
            "match_costs": [
                {"type": "FocalLossCost", "weight": 4.0},
                {"type": "BBoxL1Cost", "weight": 5.0, "box_format": "xywh"},
                {"type": "IoUCost", "weight": 2.0, "iou_mode": "giou"},
            ]
        }
    },
    "test_cfg": {"max_per_img": 300},
}

optim_wrapper = {
    "optimizer": {"type": "AdamW", "lr": 1e-4, "weight_decay": 0.05, "fused": True},
    "paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.1}}, "norm_decay_mult": 0.0},
}

# Use docengine's schedule instead of the base's, which is tuned for COCO.
param_scheduler = []
