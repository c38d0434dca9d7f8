"""How much of a post is read."""

# Past these, a message is a dead letter.
MESSAGE_BYTES = 16 * 2**20
NESTING = 64
POSTS = 1000  # in a page of a platform's results
ID_CHARS = 1024
TOPIC_CHARS = 249  # Kafka's own limit

# Past this, `lang` is dropped. So is `url`, past URL_CHARS.
LANG_CHARS = 64

# Past this, a moderator's note is cut.
NOTE_CHARS = 2000

# Past this, a line of a file is a bad line.
LINE_CHARS = 64 * 2**20

# Past this, a file or a download of fact-checks is refused.
FEED_BYTES = 2 * 2**30

# Past these, the excess is skipped, and the verdict is at least `review`.
TEXT_CHARS = 200_000  # for `text`, `body` and `quoted`, each
ALT_CHARS = 20_000  # for each image
MARKS = 256  # combining marks in a row, since normalising them takes quadratic time
IMAGES = 20
URL_CHARS = 8192
IMAGE_BYTES = 32 * 2**20
IMAGE_PIXELS = 110_000_000
IMAGE_SIDE = 65_535  # a line of pixels costs far more to resize than a square of as many
DECODE_SECONDS = 10.0  # of CPU, for all of a post's images
DECODE_BYTES = 700 * 2**20  # of memory, for one image
