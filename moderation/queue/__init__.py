"""The moderators' queue: a copy in SQLite of what the topics say, which can be rebuilt from them."""
