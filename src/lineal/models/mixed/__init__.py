"""Multilevel models: y = Xβ + Zb + e, where each group's effects b are normal with covariance σ²G."""
