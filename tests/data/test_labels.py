import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.data.labels import as_text, check_case, clean
from perdure.errors import PerdureError


@pytest.mark.parametrize(
    "written", ["café noir", "cafe\u0301 noir", " café noir\t", "café\u00a0noir\u00a0", "\ufeffcafé noir \u200b"]
)
def test_spellings_that_look_alike_are_one_name(written):
    assert clean(written) == "café noir"


@pytest.mark.parametrize("name", ["007", "1.0", "NA", "Cat", "m²", "<script>", "=1+1", "../x", "می\u200cروم"])
def test_other_names_are_left_as_written(name):
    assert clean(name) == name


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.text())
def test_cleaning_is_final_and_blind_to_unicode_form(name):
    assert clean(clean(name)) == clean(name) == clean(f" {unicodedata.normalize('NFD', name)} ")


def test_two_cases_of_a_name_are_both_named():
    with pytest.raises(PerdureError, match=r"'Cat' and 'cat' differ only in letter case.*one spelling"):
        check_case(["cat", "dog", "Cat"])


def test_a_clash_with_the_model_gives_the_spelling_to_use():
    with pytest.raises(PerdureError, match=r"data's class 'ÉCLAIR'.*spell it 'éclair' in the data"):
        check_case(["ÉCLAIR"], known=["éclair"])


def test_known_names_and_different_words_do_not_clash():
    assert check_case(["cat", "cat", "Maße"], known=["cat", "Masse"]) is None


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, ""), (float("nan"), ""), (7.0, "7"), (np.float32(0.1), "0.1"), (np.True_, "true"), ("1.0", "1.0")],
)
def test_typed_cells_read_as_a_person_writes_them(value, text):
    assert as_text(value) == text
