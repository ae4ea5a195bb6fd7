"""Labels, tests, summaries, export and plots for fits and their targets."""
