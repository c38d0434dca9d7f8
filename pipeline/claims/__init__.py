"""Finding the listed claims that a post repeats."""
