"""Cross-fitted θ(W), its correction, and the covariance of any set of averages."""
