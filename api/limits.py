"""How much of a post is read."""

# Past these, a message is a dead letter.
MESSAGE_BYTES = 16 * 2**20
NESTING = 64
ID_CHARS = 1024

# Past this, a line of a file is a bad line.
LINE_CHARS = 64 * 2**20

# Past these, the excess is skipped.
TEXT_CHARS = 200_000  # for `text` and for `body`, each
IMAGES = 20
URL_CHARS = 8192
IMAGE_BYTES = 32 * 2**20
IMAGE_PIXELS = 110_000_000
IMAGE_SIDE = 65_535  # a line of pixels costs far more to resize than a square of as many

# A `degraded` code with this ending says that content went unread, so the post is at least `review`.
OVER_LIMIT = "_over_limit"
