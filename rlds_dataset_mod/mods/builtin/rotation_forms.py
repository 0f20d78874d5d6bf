"""The ways to write a rotation, each to and from unit quaternions (x, y, z, w), one for each row."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

# No axis follows itself. Small letters are fixed axes and capitals turn with the body, as in SciPy.
_EULER = re.compile(r"euler_(?!.*(.)\1)([xyz]{3}|[XYZ]{3})")
_GIMBAL_LOCK = 1e-7


class RotationForm(NamedTuple):
    width: int
    to_quaternions: Callable[[np.ndarray], np.ndarray]  # NaN where a row is no rotation.
    from_quaternions: Callable[[np.ndarray], np.ndarray]  # Given w >= 0.


def rotation_form(name: str) -> RotationForm:
    if euler := _EULER.fullmatch(name):
        return RotationForm(3, partial(_from_euler, euler[2]), partial(_to_euler, euler[2]))
    if name not in _FORMS:
        raise ValueError(
            f"{name!r} does not say which form is meant. The forms are euler_xyz (roll, pitch and yaw about "
            f"fixed axes; other orders work too, and capitals turn with the body), {', '.join(_FORMS)}"
        )
    return _FORMS[name]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _reordered(order: list[int], quaternions: np.ndarray) -> np.ndarray:
    return _unit(quaternions)[:, order]


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    (u, a), (v, b) = (np.hsplit(quaternions, [3]) for quaternions in (left, right))
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - (u * v).sum(axis=1, keepdims=True)])


def _from_axis_angle(vectors: np.ndarray) -> np.ndarray:
    angles = np.linalg.norm(vectors, axis=1, keepdims=True)
    # np.sinc is sin(pi x) / (pi x), and is defined at 0.
    return np.hstack([vectors * np.sinc(angles / (2 * np.pi)) / 2, np.cos(angles / 2)])


def _to_axis_angle(quaternions: np.ndarray) -> np.ndarray:
    vectors, w = np.hsplit(quaternions, [3])
    angles = 2 * np.arctan2(np.linalg.norm(vectors, axis=1, keepdims=True), w)
    return 2 * vectors / np.sinc(angles / (2 * np.pi))


def _from_euler(axes: str, angles: np.ndarray) -> np.ndarray:
    turns = [
        _from_axis_angle(np.outer(column, np.eye(3)["xyz".index(axis)]))
        for axis, column in zip(axes.lower(), angles.T, strict=True)
    ]
    first, second, third = turns if axes.islower() else reversed(turns)
    return _product(third, _product(second, first))


def _to_euler(axes: str, quaternions: np.ndarray) -> np.ndarray:
    """The direct method of Bernardes and Viollet (2022), which serves every order of axes."""
    # Turns about moving axes equal the same turns about fixed axes in reverse order.
    direction = 1 if axes.islower() else -1
    i, j, last = ("xyz".index(axis) for axis in axes.lower()[::direction])
    k = 3 - i - j
    handedness = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = quaternions[:, 3], quaternions[:, i], quaternions[:, j], handedness * quaternions[:, k]
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    # In gimbal lock only one of the two is defined. The other is set so that the last angle is 0.
    half_difference = np.where(middle < _GIMBAL_LOCK, -direction * half_sum, half_difference)
    half_sum = np.where(middle > np.pi - _GIMBAL_LOCK, -direction * half_difference, half_sum)
    first, third = half_sum - half_difference, half_sum + half_difference
    if last != i:
        middle, third = middle - np.pi / 2, handedness * third
    angles = np.stack([first, middle, third][::direction], axis=1)
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


def _from_6d(by_rows: bool, values: np.ndarray) -> np.ndarray:
    first, second = np.hsplit(values, 2)
    x = _unit(first)
    z = _unit(np.cross(x, second))
    matrices = np.stack([x, np.cross(z, x), z], axis=1 if by_rows else 2)
    # The entries of 4 q q' are sums of the matrix's. Its longest row gives q with the least rounding.
    traces = np.trace(matrices, axis1=1, axis2=2)
    outer = np.empty((len(values), 4, 4))
    outer[:, :3, :3] = matrices + matrices.transpose(0, 2, 1) + (1 - traces)[:, None, None] * np.eye(3)
    outer[:, 3, :3] = outer[:, :3, 3] = (matrices - matrices.transpose(0, 2, 1))[:, [2, 0, 1], [1, 2, 0]]
    outer[:, 3, 3] = 1 + traces
    return _unit(outer[np.arange(len(values)), outer.diagonal(axis1=1, axis2=2).argmax(axis=1)])


def _to_6d(by_rows: bool, quaternions: np.ndarray) -> np.ndarray:
    # A matrix's columns are the turned axes, and its rows are the axes turned back.
    vectors, w = (-1 if by_rows else 1) * quaternions[:, :3], quaternions[:, 3:]
    return np.hstack(
        [axis + 2 * np.cross(vectors, np.cross(vectors, axis) + w * axis) for axis in np.eye(3)[:2]]
    )


_FORMS = {
    "quat_xyzw": RotationForm(4, _unit, _unit),
    "quat_wxyz": RotationForm(4, partial(_reordered, [1, 2, 3, 0]), partial(_reordered, [3, 0, 1, 2])),
    "axis_angle": RotationForm(3, _from_axis_angle, _to_axis_angle),
    "6d_rows": RotationForm(6, partial(_from_6d, True), partial(_to_6d, True)),
    "6d_columns": RotationForm(6, partial(_from_6d, False), partial(_to_6d, False)),
}
