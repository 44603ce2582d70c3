"""Scoring, explaining and comparing trained networks."""
