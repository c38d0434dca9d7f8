"""Recognising posts that moderators have labelled, without any model."""
