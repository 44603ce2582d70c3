"""The demo and its synthetic town."""
