"""The default detector: a small U-Net that trains in minutes on a CPU and needs no download."""

page_input = {"long_side": 768, "squeeze": 0.7, "channels": "grey+ink"}
pages_per_step = 2

model = {
    "type": "DenseLayoutDetector",
    "num_classes": 1,
    "outlines": False,  # derived from the labels, like `num_classes`
    "widths": (32, 64, 96, 96),
    # Normalize the white background to 0, the padding value.
    "data_preprocessor": {
        "type": "DetDataPreprocessor",
        "mean": [255],
        "std": [-128],
        "pad_size_divisor": 32,
    },
}

optim_wrapper = {"optimizer": {"type": "ConvMuon", "lr": 5e-3, "weight_decay": 0.05, "momentum": 0.9}}
