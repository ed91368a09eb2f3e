"""The HTML report, and the explanation of a fused region that `explain` also prints."""
