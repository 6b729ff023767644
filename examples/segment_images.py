"""Finds the cells in a stack of images that never leaves the server, and measures each one."""

import numpy as np

import teletensor as tt
from teletensor.scipy import ndimage

# In place of tt.load("data/stack.tif"): bright spots in noise.
rng = tt.random.default_rng(0)
spots = ndimage.binary_dilation(rng.random((16, 128, 128)) < 1e-4, iterations=4)
stack = spots + rng.normal(0, 0.5, spots.shape)

labels, n = ndimage.label(ndimage.gaussian_filter(stack, sigma=1.5) > 0.4)
cells = np.arange(1, n + 1)
brightness = ndimage.mean(stack, labels, cells).resolve()
centres = ndimage.center_of_mass(spots, labels, cells)

print(f"{n} cells; the brightest is at {np.round(centres[brightness.argmax()], 1)}")
