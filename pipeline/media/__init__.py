"""From a post's images to pixels, within budgets of time and memory."""
