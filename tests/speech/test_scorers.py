import numpy as np

from sips_up.speech.scorers import score_word_overlap


def test_names_match_in_their_forms_and_compounds():
    names = "take bookshelf1", "take shelf-pin", "pick-up key2", "pick-up key3", "chop a", "chop b"
    for phrase, expected_index in (("the bookshelves", 0), ("pickup key 3", 3), ("chopping A", 4), ("pins", 1)):
        scores = score_word_overlap(phrase, names)
        assert np.flatnonzero(scores > 0.1 * scores.max()).tolist() == [expected_index]
    assert not score_word_overlap("a lovely day", names).any()
