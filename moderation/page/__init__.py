"""The moderators' page: the queue, its cards and labels, and a box to try a post."""

from veristream.moderation.page.server import check_page, serve_page

__all__ = ["check_page", "serve_page"]
