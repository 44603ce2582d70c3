"""The local web app of `review`."""
