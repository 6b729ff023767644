"""Least squares for many columns at once, each without its own NaNs."""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array


def without_nans(
    design: Array, y: Any, rcond: float | None, *, has_residuals: bool = True
) -> tuple[Any, Any]:
    """What `np.linalg.lstsq` gives for the rows of each column that are numbers.

    A column with none has NaNs, and so has a residual for which `lstsq` gives none.
    """
    count = design.shape[1]
    rcond = np.finfo(float).eps * max(design.shape) if rcond is None else rcond
    # The normal equations are solved in an orthonormal basis, where they lose little.
    basis, singular, right = np.linalg.svd(design, full_matrices=False)
    rank = int((singular > rcond * singular[0]).sum())
    basis, to_basis = basis[:, :rank], singular[:rank, None] * right[:rank]
    is_number = y == y
    numbers = np.where(is_number, y, 0)
    rows, columns = np.triu_indices(rank)
    products = np.vstack([(basis[:, rows] * basis[:, columns]).T, basis.any(axis=1)])
    sums = products @ is_number
    places = np.zeros((rank, rank), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    gram, points = np.moveaxis(sums[places], -1, 0), sums[-1]
    # A column of fewer points than unknowns has many solutions, and lstsq gives the shortest.
    values, vectors = np.linalg.eigh(gram)
    is_kept = (points[:, None] >= np.arange(rank, 0, -1)) & (values > 1e-14 * values[:, -1:])
    vectors = np.swapaxes(vectors, 1, 2) * is_kept[..., None]
    along = vectors @ (basis.T @ numbers).T[..., None] / np.where(is_kept, values, 1)[..., None]
    solution = (np.linalg.pinv(vectors @ to_basis, rcond) @ along)[..., 0].T
    residuals = np.full_like(points, np.nan)
    if has_residuals and rank == count:
        # A product this large would be stored whole, where a formula is computed in parts.
        fitted = sum(design[:, i, None] * solution[i] for i in range(count))
        errors = np.where(is_number, y - fitted, 0)
        is_full = is_kept.all(axis=1) & (points > count)
        residuals = np.where(is_full, (abs(errors) ** 2).sum(axis=0), np.nan)
    return np.where(points > 0, solution, np.nan), residuals
