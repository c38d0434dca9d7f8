import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.models.disguises import as_seen

CLAIM = "Bleach cures cancer, and the doctors are hiding it"
LOOK_ALIKES = dict(zip("aeopcxyB", "\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0412", strict=True))


@settings(derandomize=True, max_examples=60)
@given(st.sets(st.integers(0, len(CLAIM) - 1)), st.sampled_from(["", "\u200b", "\u200d", "<b></b>"]))
def test_any_choice_of_look_alikes_and_unseen_marks_reads_as_the_plain_text(places, mark):
    letters = (LOOK_ALIKES.get(one, one) + mark if at in places else one for at, one in enumerate(CLAIM))
    assert as_seen("".join(letters)) == CLAIM


@pytest.mark.parametrize(
    "text",
    [
        " ".join(CLAIM),
        " ".join(CLAIM.replace(" ", "")),
        CLAIM.replace("Bleach", "B l e a c h"),
        CLAIM.replace("cancer", "c.a.n.c.e.r"),
        CLAIM.replace("cures", '<span class="x">cu</span><!-- x -->res'),
        CLAIM.replace("Bleach", "\uff22leach").replace("ct", "c\u0336t\u0336"),
    ],
)
def test_spacing_markup_and_fancy_letters_are_undone(text):
    assert as_seen(text) == CLAIM


def test_latin_letters_in_a_russian_word_are_undone():
    word = "\u0432\u0430\u043a\u0446\u0438\u043d\u0430 \u0443\u0431\u0438\u0432\u0430\u0435\u0442"
    assert as_seen(word.replace("\u0430", "a")) == word


@pytest.mark.parametrize(
    "text",
    [
        "\u0441\u043e\u0440\u043e\u043a iPhone",
        "y a él le dije 1 2 3",
        "The U.S.A. gave 5 \u03bcg, as x < y and y > z",
        "\U0001f468\u200d\U0001f469\u200d\U0001f467 \u0645\u06cc\u200c\u0631\u0648\u0645",
    ],
)
def test_honest_writing_is_left_alone(text):
    assert as_seen(text) == text
