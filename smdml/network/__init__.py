"""Train a function of W on a given loss. Nothing here knows a model."""
