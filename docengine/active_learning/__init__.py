"""Active learning: select the unlabelled pages that are most informative to label."""
