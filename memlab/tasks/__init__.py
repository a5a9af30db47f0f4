"""Tasks turn a seed into token arrays. NumPy only."""
