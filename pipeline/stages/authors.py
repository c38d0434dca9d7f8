"""Adds the author's profile: the post's own fields, completed from the cache."""

import asyncio

from veristream.pipeline.item import Access, Item
from veristream.pipeline.stage import Resources, WaitingStage


class Authors(WaitingStage):
    name = "authors"

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._in_order = asyncio.Lock()  # so that a post sees the profiles of the posts before it

    def wants(self, item: Item) -> bool:
        return item.post.author is not None and not item.authors  # a dataset may give an article's sharers

    async def run(self, items: list[Item]) -> None:
        cache, cached, authors = self.resources.profiles, [], []
        for item in items:
            author = item.post.author
            assert author
            if cache and item.access and author.id is not None:
                cached.append(item)
                authors.append(cache.dated(author, item.at, store=item.access is Access.WRITE))
            elif author.has_profile:
                item.authors = [author]
        if cache and cached:
            async with self._in_order:
                profiles = await cache.exchange(authors)
            for item, (profile, trouble) in zip(cached, profiles, strict=True):
                item.authors = [profile] if profile.has_profile else []
                if trouble:
                    item.degraded.append(trouble)
