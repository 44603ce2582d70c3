import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from groundshift.tiling import TileGrid

sides, tiles = st.integers(1, 700), st.integers(32, 300)


@given(sides, sides, tiles)
def test_blending_gives_each_pixel_its_own_value(height, width, tile):
    image = np.random.default_rng(0).random((2, height, width), np.float32)
    grid = TileGrid(height, width, tile)
    windows = list(grid.windows())
    assert len(windows) == len(grid)
    assert all(0 < side.stop - side.start <= tile for window in windows for side in window)
    assert np.allclose(grid.assemble(image[:, *window] for window in windows), image, atol=1e-5)
    part = slice(height // 3, height // 2 + 1), slice(width // 2, width)
    assert np.allclose(grid.blend(part, 2, lambda number: image[:, *windows[number]]), image[:, *part], atol=1e-5)


@given(sides, sides, tiles)
def test_tiles_that_disagree_leave_no_seam(height, width, tile):
    grid = TileGrid(height, width, tile)
    rng = np.random.default_rng(0)
    blended = np.zeros((height, width))
    answers = (np.full((1, *blended[window].shape), rng.integers(2), np.float32) for window in grid.windows())
    blended[:] = grid.assemble(answers)[0]
    for axis in (0, 1):
        assert np.abs(np.diff(blended, axis=axis)).max(initial=0) <= 1 / grid.overlap
