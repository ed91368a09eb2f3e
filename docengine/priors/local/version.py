"""The format version of a saved local prior. It has its own module so that reading it imports no library."""

LOCAL_PRIOR_FORMAT_VERSION = 2
"""Increment it when a feature is added. Workspaces then retrain, and exported models keep their features."""
