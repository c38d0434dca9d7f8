"""The models that tell whether a text repeats a claim, and whether it asserts or denies it."""
