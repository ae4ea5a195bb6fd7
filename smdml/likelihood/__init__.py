"""From θ to indices; scores and Hessians; the classical maximum-likelihood estimate."""
