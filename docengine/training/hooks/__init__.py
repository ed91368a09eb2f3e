"""MMEngine hooks for scheduling and checkpointing a training run."""
