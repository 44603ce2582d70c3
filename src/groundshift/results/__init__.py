"""What `detect` writes: rasters, polygons, areas and the summary."""
