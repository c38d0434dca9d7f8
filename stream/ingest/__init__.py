"""Copying a platform's live stream to the input topic."""
