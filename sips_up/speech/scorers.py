"""Scorers of how well a phrase matches each of several action or object descriptions."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError, require_extra
from sips_up.probability.weights import Floats
from sips_up.speech.english import extract_content_words, find_stems, split_words

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MISSING_WORD_FACTOR = 0.02  # score factor for each word of the phrase that only other descriptions contain
_MIN_SUBWORD_LENGTH = 4  # minimum length of a word that is matched inside a longer token
_MIN_COSINE = 0.3  # a description with a cosine similarity up to this is unrelated, and scores 0
_COSINE_SCALE = 0.05  # a description whose cosine is this far below the best scores 1/e of the best score
_MAX_CACHED_EMBEDDINGS = 20_000


class Scorer(Protocol):
    """A function that scores how well a phrase matches each description of an action or an object."""

    def __call__(self, phrase: str, descriptions: Sequence[str], /) -> ArrayLike:
        """Return a score for each of `descriptions`, from 0 (unrelated to `phrase`) to 1 (the one that it means).

        Only ratios matter. All zeros mean that `phrase` is unrelated to the task.
        """


def resolve_scorer(scorer: str | Scorer) -> Scorer:
    """Return the function for `scorer`: "words", "embeddings", a model's name or directory, or a function itself."""
    if callable(scorer):
        return scorer
    if not (isinstance(scorer, str) and scorer.strip()):
        raise InputError(f"scorer must be words, embeddings, a model or a function, not {scorer!r}")
    if scorer == "words":
        return score_word_overlap
    return _load_embedding_scorer(DEFAULT_MODEL if scorer == "embeddings" else scorer)


def compute_normalised_scores(scorer: Scorer, phrase: str, descriptions: Sequence[str]) -> Floats:
    """Return the validated result of `scorer(phrase, descriptions)`, scaled to a maximum of 1 unless all are 0."""
    raw_scores = scorer(phrase, descriptions)
    try:
        scores = np.array(raw_scores, np.float64).reshape(len(descriptions))
    except TypeError, ValueError:
        raise InputError("the scorer must return one number for each description") from None
    if not ((scores >= 0) & (scores < np.inf)).all():
        raise InputError(f"the scorer's numbers must be finite and not negative, got {raw_scores!r:.60}")
    return scores / (scores.max(initial=0.0) or 1.0)


def score_word_overlap(phrase: str, descriptions: Sequence[str]) -> Floats:
    """Return a score in [0, 1] for each of `descriptions`, by the content words that it shares with `phrase`.

    It is 0 if none is shared, and falls for each word of `phrase` that only other descriptions have. Words in no
    description are ignored.
    """
    query_words = list(dict.fromkeys(extract_content_words(phrase)))
    query_words += [first + second for first, second in pairwise(split_words(phrase.lower()))]  # "key 2" matches key2
    token_sets = [_tokenise_description(description) for description in descriptions]
    all_tokens = frozenset[str]().union(*token_sets)
    scores, has_match = np.ones(len(token_sets)), np.zeros(len(token_sets), np.bool_)
    for word in query_words:
        if similarities := {
            token: similarity for token in all_tokens if (similarity := _compute_similarity(word, token))
        }:
            best_similarities = np.array(
                [max(map(similarities.__getitem__, tokens & similarities.keys()), default=0) for tokens in token_sets]
            )
            scores *= _MISSING_WORD_FACTOR + (1 - _MISSING_WORD_FACTOR) * best_similarities
            has_match |= best_similarities > 0
    return scores * has_match


@lru_cache(maxsize=1 << 14)
def _tokenise_description(description: str) -> frozenset[str]:
    """Return the words of `description`, whole and split: "pick-up key2" gives pick, up, pickup, key, 2 and key2."""
    full_names = [re.sub(r"[\W_]", "", name) for name in description.lower().split()]
    return frozenset(full_names + re.findall(r"[^\W\d_]+|\d+", description.lower()))


@lru_cache(maxsize=1 << 16)
def _compute_similarity(word: str, token: str) -> float:
    """Return the similarity of `word` to `token`: 1 if they share a stem, less for part of a compound, and else 0.

    The end of a compound scores 0.9 ("spoon" in "teaspoon"), and its start 0.3 ("table" in "tablecloth").
    """
    word_stems = find_stems(word)
    if not word_stems.isdisjoint(find_stems(token)):
        return 1.0
    subwords = [stem for stem in word_stems if len(stem) >= _MIN_SUBWORD_LENGTH and token.isalpha()]
    if any(token[3:].endswith(subword) or token[:-1] == subword for subword in subwords):
        return 0.9
    return 0.3 * any(token[:-3].startswith(subword) for subword in subwords)


class EmbeddingScorer:
    """Scores by word overlap or, if no word is shared, by the cosine similarity of sentence embeddings."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        """Load the sentence-transformers `model`, which is a name on a model hub or a directory."""
        message = f"the scorer '{model}' needs sentence-transformers, unlike the default, 'words'"
        require_extra("embeddings", ["sentence_transformers"], message)
        try:
            self._model = import_module("sentence_transformers").SentenceTransformer(
                model, device="cpu", trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"the scorer's model '{model}' cannot be loaded: {reason}") from None
        self._embeddings: dict[str, Floats] = {}

    def __call__(self, phrase: str, descriptions: Sequence[str]) -> Floats:
        """Return a score in [0, 1] for how well each of `descriptions` matches `phrase`.

        The scores are by word overlap if any description shares a word. Otherwise they grow exponentially with the
        cosine similarity of the embeddings, and are 0 up to `_MIN_COSINE`.
        """
        if (scores := score_word_overlap(phrase, descriptions)).any():
            return scores  # shared words distinguish attributes, such as colours, better than embeddings do
        texts = [phrase, *(" ".join(split_words(description)) for description in descriptions)]
        embeddings = self._embeddings if len(self._embeddings) < _MAX_CACHED_EMBEDDINGS else {}
        # The batch size is 1, because padding would make an embedding depend on the other texts in its batch.
        uncached_texts = [text for text in dict.fromkeys(texts) if text not in embeddings]
        if uncached_texts:
            new_embeddings = self._model.encode(uncached_texts, batch_size=1, normalize_embeddings=True)
            embeddings.update(zip(uncached_texts, new_embeddings, strict=True))
        self._embeddings = embeddings
        vectors = np.array([embeddings[text] for text in texts], np.float64)
        cosines = vectors[1:] @ vectors[0]
        return np.exp((cosines - 1) / _COSINE_SCALE) * (cosines > _MIN_COSINE)


_load_embedding_scorer = cache(EmbeddingScorer)
