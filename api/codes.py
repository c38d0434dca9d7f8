"""The codes in verdicts and dead letters. On the topics they are strings, and a release may add some."""

from collections.abc import Iterable
from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a post got its decision."""

    HIGH_SCORE = auto()
    RAISED_SCORE = auto()
    NO_SCORE = auto()
    UNFAMILIAR = auto()
    ABSTAINED = auto()
    FLAGGING_OFF = auto()
    PARTLY_UNREAD = auto()
    DELETED = auto()

    # What raised the score
    WORDING = auto()
    PICTURE = auto()
    TEXT_UNLIKE_PICTURE = auto()
    TEXT_WITH_PICTURE = auto()
    ARTICLE_WORDING = auto()
    AUTHOR = auto()

    KNOWN_FAKE = auto()
    KNOWN_REAL = auto()
    CONFLICTING_LABELS = auto()
    TEXT_OF_KNOWN_FAKE = auto()
    PICTURE_OF_KNOWN_FAKE = auto()

    ASSERTS_FALSE_CLAIM = auto()
    ASSERTS_DISPUTED_CLAIM = auto()
    MAY_ASSERT_CLAIM = auto()
    DENIES_CHECKED_CLAIM = auto()
    CLAIM_RATED_TRUE = auto()

    LABELLED_FAKE = auto()
    LABELLED_REAL = auto()
    LABEL_WITHDRAWN = auto()


class Degraded(StrEnum):
    """What failed or was cut in a post that still got a verdict."""

    TEXT_OVER_LIMIT = auto()
    BODY_OVER_LIMIT = auto()
    QUOTED_OVER_LIMIT = auto()
    ALT_OVER_LIMIT = auto()
    IMAGES_OVER_LIMIT = auto()
    IMAGE_URL_OVER_LIMIT = auto()
    IMAGE_BYTES_OVER_LIMIT = auto()
    IMAGE_PIXELS_OVER_LIMIT = auto()
    IMAGE_MEMORY_OVER_LIMIT = auto()
    IMAGE_TIME_OVER_LIMIT = auto()

    TEXT_INVALID = auto()
    BODY_INVALID = auto()
    QUOTED_INVALID = auto()
    ALT_INVALID = auto()
    IMAGE_INVALID = auto()
    IMAGE_PATH_REFUSED = auto()
    IMAGE_URL_REFUSED = auto()
    IMAGE_NOT_FOUND = auto()
    IMAGE_FETCH_FAILED = auto()
    IMAGE_TIMEOUT = auto()
    IMAGE_UNDECODABLE = auto()
    IMAGE_CHANGED = auto()
    VIDEO_WITHOUT_PREVIEW = auto()

    CREATED_AT_INVALID = auto()
    LANG_INVALID = auto()
    URL_INVALID = auto()
    REACH_INVALID = auto()
    DELETED_INVALID = auto()
    AUTHOR_ID_INVALID = auto()
    AUTHOR_VERIFIED_INVALID = auto()
    AUTHOR_CREATED_AT_INVALID = auto()
    AUTHOR_FOLLOWERS_INVALID = auto()
    AUTHOR_FRIENDS_INVALID = auto()
    AUTHOR_POSTS_INVALID = auto()
    AUTHOR_REPOSTS_INVALID = auto()
    AUTHOR_OBSERVED_AT_INVALID = auto()
    REDIS_UNAVAILABLE = auto()
    AUTHOR_CACHE_CORRUPT = auto()


# We skipped content that readers can see, so the post is at least `review`.
OVER_LIMIT = frozenset(
    {
        Degraded.TEXT_OVER_LIMIT,
        Degraded.BODY_OVER_LIMIT,
        Degraded.QUOTED_OVER_LIMIT,
        Degraded.ALT_OVER_LIMIT,
        Degraded.IMAGES_OVER_LIMIT,
        Degraded.IMAGE_URL_OVER_LIMIT,
        Degraded.IMAGE_BYTES_OVER_LIMIT,
        Degraded.IMAGE_PIXELS_OVER_LIMIT,
        Degraded.IMAGE_MEMORY_OVER_LIMIT,
        Degraded.IMAGE_TIME_OVER_LIMIT,
    }
)
# Some text or picture is missing, whatever the cause, so the post cannot be a full copy of another.
CONTENT_MISSING = OVER_LIMIT | {
    Degraded.TEXT_INVALID,
    Degraded.BODY_INVALID,
    Degraded.IMAGE_INVALID,
    Degraded.IMAGE_PATH_REFUSED,
    Degraded.IMAGE_URL_REFUSED,
    Degraded.IMAGE_NOT_FOUND,
    Degraded.IMAGE_FETCH_FAILED,
    Degraded.IMAGE_TIMEOUT,
    Degraded.IMAGE_UNDECODABLE,
    Degraded.IMAGE_CHANGED,
    Degraded.VIDEO_WITHOUT_PREVIEW,
}


def over_limit(degraded: Iterable[Degraded]) -> bool:
    return not OVER_LIMIT.isdisjoint(degraded)


class Failure(StrEnum):
    """Why a message became a dead letter."""

    MESSAGE_TOO_LARGE = auto()
    NESTING_TOO_DEEP = auto()
    INVALID_JSON = auto()
    NOT_AN_OBJECT = auto()
    SCHEMA_REGISTRY_OFF = auto()
    UNKNOWN_SCHEMA = auto()
    INVALID_RECORD = auto()
    MISSING_ID = auto()
    INVALID_ID = auto()
    EMPTY_POST = auto()
    NOTHING_TO_SCORE = auto()
    MODEL_FAILED = auto()
    KILLS_WORKER = auto()
    INTERNAL_ERROR = auto()
    REPLAY_OFF = auto()
    UNREADABLE_BATCH = auto()
    INPUT_EXPIRED = auto()
    INPUT_RECREATED = auto()

    # Of feedback
    MISSING_POST_ID = auto()
    INVALID_POST_ID = auto()
    MISSING_AT = auto()
    INVALID_AT = auto()
    MISSING_LABEL = auto()
    INVALID_LABEL = auto()
    INVALID_POST = auto()
    INVALID_SOURCE = auto()
    POST_NOT_FOUND = auto()


# These report offsets that went unread, and are about no one message.
INPUT_GAPS = frozenset({Failure.INPUT_EXPIRED, Failure.INPUT_RECREATED, Failure.UNREADABLE_BATCH})
