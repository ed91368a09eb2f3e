"""Parallel execution of tasks and pages, in local worker processes or on a Ray cluster."""
