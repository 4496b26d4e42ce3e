"""Finds near copies among pictures, by the distance 1 - correlation between their small grey versions.

No one distance marks a copy: two handwritten 1s are nearer than a photo and its crop. So a copy is a
neighbour after which the distances jump.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from pacbayes_jax.data._pictures.decoding import THUMBNAIL

_BATCH, _MOST_TRIED, _NEIGHBOURS = 64, 2048, 64
_SIDE = 12  # Only the middle is compared, since shifts and crops change the edges.
_SHIFTS, _ZOOMS = np.array([0, -0.6, 0.6, -1.2, 1.2]), np.array([1, 0.9, 1.11])
_LOOSE, _TIGHT = 0.1, 0.002  # The greatest distance of a copy, and of one that is beyond doubt.
_USUAL = 0.05  # The share of loose copies that ordinary collections may have, as CIFAR-10's cars do.


def thumbnails_of(x: np.ndarray) -> np.ndarray | None:
    """Takes the two longest axes for the picture's. Narrow arrays are tokens or signals, and give nothing."""
    x = np.moveaxis(x, np.sort(np.argsort(x.shape[1:], kind="stable")[-2:]) + 1, (1, 2))
    if min(x.shape[1:3]) < max(8, max(x.shape[1:3]) / 3):
        return None
    down, across = (_resampling(length, np.arange(THUMBNAIL) + 0.5) for length in x.shape[1:3])
    parts, channels = np.array_split(x, x.size // 2**22 + 1), tuple(range(3, x.ndim))
    return np.concatenate([down @ part.sum(channels, np.float32) @ across.T for part in parts])[..., None]


@threadpool_limits.wrap(1, "blas")  # On a busy machine, threads make these small products far slower.
def near_copies(thumbnails: np.ndarray, groups: np.ndarray) -> tuple[float, list[tuple[int, int]]]:
    """Estimates from a sample how many pictures are copies of one in another group, and names some pairs."""
    size, grey = len(groups), thumbnails.mean(axis=3, dtype=np.float32)
    middles = _standardised(_VIEWS[0, 0] @ grey @ _VIEWS[0, 0].T)
    order = np.random.default_rng(0).permutation(size)[:_MOST_TRIED]
    by_chance = _USUAL * size + size**0.5 / 2 + 2  # A small class's share of loose copies varies widely.
    pairs, loose, tight, count = [], 0.0, 0.0, 0.0
    for start in range(0, len(order), _BATCH) if size > 5 else ():
        rows = order[start : start + _BATCH]
        neighbours, distances = _nearest(grey, middles, rows, groups)
        before, after = distances[:, :-1], distances[:, 1:]
        is_jump = (before < _LOOSE) & (after > 3 * before + 0.04 + 0.005 * np.arange(before.shape[1]))
        # Bars and blocks, which have rank 2 at most, are often drawn alike by chance.
        is_detailed = (np.linalg.svd(middles[rows], compute_uv=False)[:, 2:] ** 2).sum(axis=1) > 0.02
        for at in np.flatnonzero(is_jump.any(axis=1) & is_detailed):
            copies = is_jump[at].argmax() + 1
            loose += copies / (copies + 1)  # One of each set is the original.
            tight += copies / (copies + 1) * (distances[at, copies - 1] < _TIGHT)
            pairs.append((rows[at], neighbours[at, 0]))
        tried = start + len(rows)
        count = max(size * tight / tried, size * loose / tried - by_chance)
        if tried > 4 * size**0.5 and count < size**0.5 / 4:
            break  # Only a class that comes near the limit needs a larger sample.
    return count, pairs


def _nearest(grey: np.ndarray, middles: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> tuple:
    """Lists the rows' neighbours under flips and turns, and then measures them under shifts and zooms too."""
    most, flat = min(_NEIGHBOURS, len(grey) // 3), (len(rows), -1, _SIDE**2)
    is_own = groups[rows, None] == groups
    scores = np.tensordot(_turned(middles[rows]), middles, ((2, 3), (1, 2))).max(axis=1)
    listed = np.argpartition(np.where(is_own, np.inf, -scores), most)[:, :most]
    moved = _standardised((_VIEWS @ grey[rows, None, None])[:, :, :, None] @ _VIEWS.mT[:, None])
    scores = _turned(middles[listed]).reshape(flat) @ moved.reshape(flat).mT
    distances = 1 - scores.reshape(*listed.shape, -1).max(axis=2)
    distances[np.take_along_axis(is_own, listed, 1)] = np.nan  # Listed only for want of others.
    return np.take_along_axis(listed, distances.argsort(), 1), np.sort(distances)


def _turned(squares: np.ndarray) -> np.ndarray:
    return np.stack([np.rot90(each, k, (-2, -1)) for each in (squares, squares.mT) for k in range(4)], -3)


def _standardised(squares: np.ndarray) -> np.ndarray:
    centred = squares - squares.mean(axis=(-2, -1), keepdims=True)
    return centred / (np.linalg.matrix_norm(centred, keepdims=True) + 1e-20)


def _resampling(length: int, places: np.ndarray) -> np.ndarray:
    """Returns the matrix that reads a line of pixels at these places, which are in a thumbnail's pixels."""
    offsets = (np.arange(length) + 0.5) * THUMBNAIL / length - places[..., None]
    weights = np.exp(-2 * (offsets / max(1, THUMBNAIL / length)) ** 2)
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


_PLACES = _ZOOMS[:, None, None] * (np.arange(_SIDE) - (_SIDE - 1) / 2) + _SHIFTS[:, None] + THUMBNAIL / 2
_VIEWS = _resampling(THUMBNAIL, _PLACES)  # One matrix for each zoom and shift.
