"""The experiments of the two papers, beside our model."""
