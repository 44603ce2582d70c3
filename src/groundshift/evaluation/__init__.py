"""Metrics, and the commands that report them."""
