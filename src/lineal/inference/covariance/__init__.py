"""The covariances of any model's estimates.

A model states its `EstimatingEquations`, and its options inherit `CovarianceOptions`. Then
`robust_covariance(equations, options)` looks the method up in the table `COVARIANCES`, and gives the coefficients
with their errors.
"""
