"""The dense detector: per-cell maps of region cores, classes and edge distances, decoded into boxes."""
