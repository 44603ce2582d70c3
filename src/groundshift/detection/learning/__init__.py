"""Learning from a few polygons. docs/methods.md describes it."""
