"""Files to an aligned Pair that is read window by window, with a validity mask."""
