"""Fetches and decodes a post's images, at every size that the stages ask for."""

from veristream.codes import Failure, over_limit
from veristream.errors import ImageError, PostError
from veristream.pipeline.item import Item
from veristream.pipeline.stage import WaitingStage


class Images(WaitingStage):
    name = "images"
    each_alone = True

    def wants(self, item: Item) -> bool:
        return bool(item.post.images)

    async def run(self, items: list[Item]) -> None:
        [item] = items
        loaded = await self.resources.media.load(item.post, item.sizes)
        item.decoded = [one for one in loaded if not isinstance(one, ImageError)]
        item.lost_images = [one for one in loaded if isinstance(one, ImageError)]
        item.degraded += dict.fromkeys(error.code for error in item.lost_images)
        if not (item.has_content or over_limit(item.degraded)):
            codes = ", ".join(dict.fromkeys(error.code for error in item.lost_images))
            item.error = PostError(
                Failure.NOTHING_TO_SCORE, f"no text and no usable image: {codes}", item.post.id
            )
