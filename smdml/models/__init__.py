"""Thin ``LikelihoodModel`` subclasses: keywords → design and family → results."""
