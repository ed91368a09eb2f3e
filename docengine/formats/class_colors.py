"""The colours in which labelling tools and overlays show the classes."""

import colorsys


def compute_class_color(index: int) -> str:
    """Return a CSS colour. The hue advances by the golden ratio, which separates any number of classes."""
    rgb = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.8, 0.85)
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()
