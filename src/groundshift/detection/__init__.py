"""Detectors, and running one over a scene."""
