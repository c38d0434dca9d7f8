"""Moderators' labels, and what follows from them: corrected verdicts, track records and known content."""

from veristream.stream.moderation.service import Moderation

__all__ = ["Moderation"]
