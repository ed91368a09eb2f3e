"""SwinDocSegmenter (Banerjee et al., ICDAR 2023), on MMDetection's Swin and DINO."""
