"""`detect`: one request taken through imagery, detection and results."""
