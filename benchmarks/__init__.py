"""Coverage and timing studies. Run them from the repository root: see README.md here."""
