"""Tasks turn a seed or a data file into arrays of tokens. None of them imports torch."""
