"""Each distribution's log-likelihood and outcomes, given its indices."""
