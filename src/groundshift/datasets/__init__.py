"""Folders of labelled pairs to training samples."""
