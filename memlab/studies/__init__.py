"""The built-in studies, one package each. `memlab.study` is the interface that they share."""
