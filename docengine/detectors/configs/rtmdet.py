"""MMDetection's RTMDet-tiny with an ImageNet ResNet-18 backbone from the Hugging Face hub."""

_base_ = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"

page_input = {"long_side": 640}
pages_per_step = 2

model = {
    "data_preprocessor": {
        "mean": [123.675, 116.28, 103.53],
        "std": [58.395, 57.12, 57.375],
        "bgr_to_rgb": True,
        "pad_size_divisor": 32,
    },
    "backbone": {
        "_delete_": True,
        "type": "TimmBackbone",
        "model_name": "resnet18.a1_in1k",
        "out_indices": (2, 3, 4),
    },
    "neck": {"in_channels": [128, 256, 512]},
    "bbox_head": {
        "type": "SoftRTMDetHead",
        "loss_cls": {"type": "SoftQualityFocalLoss"},
        # Regress log distances, so that a short run can learn page-wide boxes.
        "exp_on_reg": True,
    },
    "test_cfg": {"nms_pre": 3000, "max_per_img": 1000},
}

optim_wrapper = {"optimizer": {"lr": 1e-3}, "clip_grad": {"max_norm": 10}}

# Use docengine's schedule instead of the base's, which is tuned for COCO.
param_scheduler = []
custom_hooks = []
