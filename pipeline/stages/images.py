"""Fetches and decodes a post's images, at every size that the stages ask for."""

from veristream.codes import Degraded, Failure, over_limit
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
        firsts = [None if isinstance(one, ImageError) else next(iter(one.values())) for one in loaded]
        if any(picture and picture.partial for picture in firsts):
            item.degraded.append(Degraded.IMAGE_UNDECODABLE)
        if any(image.url for image in item.post.images):  # what a URL serves can change, unlike inline bytes
            item.image_hashes = [picture.key if picture else None for picture in firsts]
        if not (item.has_content or item.post.shows_more or over_limit(item.degraded)):
            codes = ", ".join(dict.fromkeys(error.code for error in item.lost_images))
            item.error = PostError(
                Failure.NOTHING_TO_SCORE, f"no text and no usable image: {codes}", item.post.id
            )
