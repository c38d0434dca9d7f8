"""A file's post as a message, with its image files inside."""

from base64 import b64encode
from pathlib import Path

from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.events import Image, Post
from veristream.models.images import Encoded, from_base64, shrink
from veristream.pipeline.media.files import read_path

HEADER_BYTES = 2**17
_SIDES = (2048, 1024, 512, 256)  # pixels, tried in turn on a post that is too large for a message


def inline_images(original: Post, max_bytes: int) -> tuple[Post, list[ImageError]]:
    """Files become base64, shrunk only if the post would pass `max_bytes`.

    A file that is no image is never sent. Its name stays, so that the worker degrades the verdict.
    """
    errors = []
    images = list(original.images)
    files = {}
    for index, image in enumerate(images):
        if not (image.path or image.base64):
            continue
        try:
            data = read_path(image.path) if image.path else from_base64(image.base64 or "")
            Encoded(data)
        except ImageError as error:
            errors.append(error)
            if (
                error.code is Degraded.IMAGE_PIXELS_OVER_LIMIT
            ):  # the header is enough for the worker to hold the post
                images[index] = Image(base64=b64encode(data[:HEADER_BYTES]).decode())
            elif image.path:
                images[index] = Image(path=Path(image.path).name)
        else:
            files[index] = data
            images[index] = Image(base64=b64encode(data).decode())
    post = _with_images(original, images)
    for side in _SIDES if files else ():
        if len(post.model_dump_json().encode()) <= max_bytes:
            break
        for index, data in files.items():
            try:
                smaller = shrink(data, side)
            except ImageError:
                smaller = data[:64]  # damaged either way, and the worker says so
            images[index] = Image(base64=b64encode(min(smaller, data, key=len)).decode())
        post = _with_images(original, images)
    return post, errors


def _with_images(post: Post, images: list[Image]) -> Post:
    pairs = zip(images, post.images, strict=True)
    return post.changed(
        images=[new.model_copy(update={"alt": old.alt, "video": old.video}) for new, old in pairs]
    )
