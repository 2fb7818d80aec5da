"""Products of long, narrow matrices, in tiles small enough for BLAS to multiply without repacking them."""

from functools import cache

import numpy as np

from lineal.numerics.arrays import Array

_TILE = 256
_MOST_VECTORS = 32
_FEW_VECTORS = 7  # Up to so many, inner products one at a time take half as long as a matrix product.
_LEAST_TILES = 16
_WITH_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}  # OpenBLAS's names for processors with AVX-512.


def self_product(vectors: Array) -> Array:
    """`vectors @ vectors.T`; up to three times as quick for a few long vectors."""
    k, n = vectors.shape
    if not (1 < k <= _MOST_VECTORS and n >= _LEAST_TILES * _TILE):
        return vectors @ vectors.T
    if not _has_small_kernels():
        return _by_inner_products(vectors) if k <= _FEW_VECTORS and vectors[0].flags.contiguous else vectors @ vectors.T
    cut, half = n - n % _TILE, k // 2
    tiles = vectors[:, :cut].reshape(k, -1, _TILE).transpose(1, 0, 2)
    each, across = np.zeros((len(tiles), k, k)), tiles.mT
    # Two blocks cover the lower triangle. Neither is square: NumPy would give that to a routine that repacks.
    np.matmul(tiles[:, :half], across[..., : half + 1], out=each[:, :half, : half + 1])
    np.matmul(tiles[:, half:], across, out=each[:, half:])
    product = each.sum(axis=0) + vectors[:, cut:] @ vectors[:, cut:].T
    return np.where(np.tri(k, dtype=bool), product, product.T)


def tall_product(tall: Array, small: Array) -> Array:
    """`tall @ small`; up to twice as quick."""
    tile = min(2**19 // max(small.size, 1), _TILE) // 8 * 8
    if tile < 64 or not _has_small_kernels():
        return tall @ small
    product, tiles = np.empty((len(tall), small.shape[1])), len(tall) // tile
    cut = tiles * tile
    np.matmul(
        tall[:cut].reshape(tiles, tile, len(small)), small, out=product[:cut].reshape(tiles, tile, small.shape[1])
    )
    product[cut:] = tall[cut:] @ small
    return product


def _by_inner_products(vectors: Array) -> Array:
    product = np.empty((len(vectors), len(vectors)))
    for i, vector in enumerate(vectors):
        product[i, : i + 1] = product[: i + 1, i] = np.vecdot(vectors[: i + 1], vector)
    return product


@cache
def _has_small_kernels() -> bool:
    from threadpoolctl import threadpool_info

    return any(library.get("architecture") in _WITH_SMALL_KERNELS for library in threadpool_info())
