"""Moderators' labels, and the page on which they give them."""
