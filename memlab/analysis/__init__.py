"""Statistics over the result tables; no torch."""
