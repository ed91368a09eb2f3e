"""The runtime that plans, executes and records the steps of the stages."""
