"""The networks, their backbones and the checkpoint format."""
