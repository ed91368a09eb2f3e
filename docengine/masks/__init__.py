"""Estimation of a polygon for each box, in the style of the polygons in the labels."""
