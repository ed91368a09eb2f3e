"""Boxes, polygons, regions and the transforms between coordinate frames."""
