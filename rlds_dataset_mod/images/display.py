"""Any stored frame as RGB for the eye: colour as it is, depth and masks in false colour."""

from __future__ import annotations

import numpy as np

Range = tuple[float, float]

# From low to high: dark violet through magenta and orange to pale yellow, brighter all the way.
_RAMP = np.array([(40, 20, 110), (130, 35, 150), (215, 70, 110), (250, 150, 50), (250, 245, 150)])
_LABEL_HUES = np.array([97, 57, 151])  # Odd, so that 256 labels get 256 colours.


def colour_to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Channels keep their stored order, and alpha is left out."""
    colour = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if colour.dtype == np.uint8:
        return colour
    values = np.nan_to_num(colour.astype(np.float64), posinf=0, neginf=0)
    low, high = min(values.min(), 0), max(values.max(), 1)
    return np.rint((values - low) * (255 / (high - low))).astype(np.uint8)


def mask_to_rgb(plane: np.ndarray) -> np.ndarray:
    labels = np.nan_to_num(plane, posinf=0, neginf=0).astype(np.int64)[..., None]
    return (labels * _LABEL_HUES % 256).astype(np.uint8)


def depth_range(plane: np.ndarray, preferred: Range | None = None) -> Range:
    """Leaves out holes and outliers. `preferred` is kept if it suits, so that two frames can be compared."""
    measured = plane[_is_measured(plane)].astype(np.float64)
    if not measured.size:
        return preferred or (0.0, 0.0)
    low, middle, high = np.percentile(measured, (0.2, 50, 99.8))
    return preferred if preferred and preferred[0] <= middle <= preferred[1] else (float(low), float(high))


def depth_to_rgb(plane: np.ndarray, limits: Range) -> np.ndarray:
    """Holes (zero, NaN, infinity) are black."""
    is_measured = _is_measured(plane)
    stops = np.linspace(*limits, len(_RAMP))
    depths = np.where(is_measured, plane, 0)
    rgb = np.stack([np.interp(depths, stops, channel) for channel in _RAMP.T], axis=-1)
    return (rgb * is_measured[..., None]).astype(np.uint8)


def _is_measured(plane: np.ndarray) -> np.ndarray:
    return np.isfinite(plane) & (plane != 0)
