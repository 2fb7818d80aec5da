"""Local polynomial fits at many queries.

The fit at a query needs the kernel-weighted sums Σ k(xᵢ) wᵢ xᵢᵐ and Σ k(xᵢ) wᵢ yᵢ xᵢᵐ, which `sums` describes. Three
methods find them quickly: `gaussian` and `tricube` for one predictor, and `blocks` for several. `triangles` solves the
normal equations that they form and bounds the error. Where that bound is too large, `rotations` fits the query again
without cross-products, on sites that `condensing` has thinned. `digests` lets the sums be made without holding rows.
"""
