"""What every projection method does with a layer's input space.

A Gram matrix is the (d, d) sum of x x' over a layer's inputs x. A basis is (d, k) with orthonormal columns, and the
energy along a direction m is m' Gram m.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from perdure.ops.kernels import product

Projector = Callable[[Tensor], Tensor]
"""Multiplies float32 (n, d) rows by a symmetric (d, d) matrix."""
ROUNDING = torch.finfo(torch.float32).eps
"""Gram matrices are made of float32 products, so less than this share of the largest energy is noise."""
ROWS_AT_ONCE = 128
FIRST_SKETCH, SPARE = 160, 16


def projector(basis: Tensor, gains: Tensor, rest: float = 1.0) -> Projector:
    """For rest * I + basis diag(gains) basis'. It stays in factors while that is cheaper."""
    size, rank = basis.shape
    scaled, across = basis * gains, basis.T.contiguous()
    if 2 * rank < size:
        return lambda rows: product(product(rows, across), scaled).add_(rows, alpha=rest)
    matrix = product(scaled, basis)
    matrix.diagonal().add_(rest)
    return lambda rows: product(rows, matrix)


def spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The energies, largest first, and their directions, in float64."""
    energies, directions = torch.linalg.eigh(gram.double())
    return energies.flip(0).clamp(min=0), directions.flip(1)


def above_noise(gram: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The spectrum, as far as its energies exceed the noise.

    Few inputs span few directions. A random sketch that has columns to spare has caught them all, far more cheaply.
    """
    columns = FIRST_SKETCH
    while 3 * columns <= len(gram):
        span = torch.linalg.qr(gram @ torch.randn_like(gram[:, :columns])).Q
        energies, directions = spectrum(span.T @ gram @ span)
        if (real := int((energies > noise).sum())) + SPARE <= columns:
            return energies[:real], span @ directions[:, :real]
        columns *= 3
    energies, directions = spectrum(gram)
    return energies[energies > noise], directions[:, energies > noise]


def split(gram: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The energy along each of the basis's columns; then, outside its span, the energies and their directions.

    Directions that hold only rounding noise are left out.
    """
    gram, basis = gram.double(), basis.double()
    along = basis.T @ gram
    outside = gram - basis @ along
    energies, directions = above_noise(outside - outside @ basis @ basis.T, ROUNDING * gram.trace())
    real = len(basis) - basis.shape[1]
    directions = directions[:, :real]
    inside = (along * basis.T).sum(1).clamp(min=0)
    return inside, energies[:real], (directions - basis @ (basis.T @ directions)).float()


def needed(energies: Tensor, wanted: Tensor | float) -> int:
    """How many of the first energies it takes to reach `wanted`, or all of them."""
    return int((energies.cumsum(0) - energies < wanted).sum())


def importance(strengths: Tensor, alpha: float) -> Tensor:
    """SGP's rule: 1 for the strongest direction, and for the others the nearer to 1 the larger alpha is."""
    top = strengths.max() if len(strengths) else 0
    return ((alpha + 1) * strengths / (alpha * strengths + top)).nan_to_num(0.0).float()


def dominant(gram: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """GPCNS's rule: the leading singular values whose sum stays within a share of the whole, and their directions.

    There is at least one, unless the matrix is zero.
    """
    energies, directions = above_noise(gram.double(), ROUNDING * gram.trace())
    strengths = energies.sqrt()
    count = min(max(int((strengths.cumsum(0) <= share * strengths.sum()).sum()), 1), len(strengths))
    return strengths[:count], directions[:, :count].float()


def near_null(gram: Tensor, ratio: float) -> Tensor:
    """Adam-NSCL's rule: the directions with at most `ratio` times the least energy, or times the noise."""
    energies, directions = spectrum(gram)
    return directions[:, energies <= ratio * max(energies[-1], ROUNDING * energies[0])].float()


def absorb_(inverse: Tensor, rows: Tensor, alpha: float) -> None:
    """OWM's rule: turn P into (P^-1 + rows' rows / alpha)^-1, as its update for each row in turn would."""
    for block in rows.to(inverse.dtype).split(min(ROWS_AT_ONCE, len(inverse))):
        gains = block @ inverse
        inner = gains @ block.T
        inner.diagonal().add_(alpha)
        half = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(inner).L, gains, upper=False)
        inverse.addmm_(half.T, half, alpha=-1)
