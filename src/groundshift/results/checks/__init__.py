"""Checking a map against a random sample, and the estimates that follow. docs/review.md describes it."""
