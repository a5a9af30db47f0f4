"""Studies: pure logic in `threshold` and `crossing`, driven by Lightning `callbacks`."""
