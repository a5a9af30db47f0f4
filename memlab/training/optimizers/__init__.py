"""Stock and hand-written optimizers: how each is built, stepped and reported."""
