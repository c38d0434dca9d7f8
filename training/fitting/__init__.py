"""One module for each architecture: examples in, a fitted model out."""
