"""Fuzz tests: on any input, each reader returns a result or raises a one-line `InputError`."""

import re
from contextlib import contextmanager
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up.errors import InputError
from sips_up.loading import Source, load_problem, read_judgements, read_observations
from tests.loading.compilers.test_features import (
    GRID_DOMAIN,
    ROCKS_INIT,
    SHOP_DOMAIN,
    START_INIT,
    TANKS_DOMAIN,
    TANKS_INIT,
)
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, GOALS, load_post_task

TOKEN_PATTERN = re.compile(r"\([^()]*\)|[()]|[^\s()]+|\n")
UNUSUAL_TOKENS = "() (()) - -- ? ?x = 1 -1 nan 1e999 either (either) :derived :state : [ ; , + / (/ 1 0) é"
UNUSUAL_TOKENS += " oneof probabilistic when forall always ?duration #t ^ true undefined assign get-index :vars"
MIXED_FEATURES_DOMAIN = """(:types place) (:predicates (lit ?p - place)) (:functions (home) - place)
  (:derived (near ?p) (or (lit ?p) (exists (?q - place) (and (near ?q) (= (home) ?q)))))
  (:action roam :vars (?p - place) :precondition (not (near ?p))
    :effect (oneof (assign (home) ?p) (probabilistic 0.5 (lit (home)))))
  (:constraints (always (forall (?p - place) (or (lit ?p) (not (lit (home)))))))"""
EXTENDED_PDDL_PAIRS = [
    (f"(define (domain d) {domain})", f"(define (problem p) (:objects {objects}) {problem})")
    for domain, objects, problem in [
        (TANKS_DOMAIN, "a b", f"(:init {TANKS_INIT}) (:goal (> (level a) 1)) (:metric minimize (spent))"),
        (SHOP_DOMAIN, "", "(:init (= (queue) 1) (at 9 (open)) (at 11 (= (queue) 2))) (:goal (wet))"),
        (GRID_DOMAIN, "", f"(:init {START_INIT} {ROCKS_INIT}) (:goal (= col 3))"),
        (MIXED_FEATURES_DOMAIN, "a b - place", "(:init (= (home) a)) (:goal (near b))"),
    ]
]
REPLACEMENT_TOKENS = sorted({*TOKEN_PATTERN.findall(ADL_DOMAIN + ADL_PROBLEM + UNUSUAL_TOKENS), ""})
OBSERVATIONS = "0: (drive ash birch) [1]\n(--)\n(:seen (at ash) (not (held letter)))\nload(a, b)"
load_cached_post_task = cache(load_post_task)


@st.composite
def mutate_text(draw, text):
    tokens = TOKEN_PATTERN.findall(text)
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.integers(0, len(tokens) - 1))
        replacement = draw(
            st.sampled_from(REPLACEMENT_TOKENS)
            | st.sampled_from(tokens).filter(lambda token: token not in "()")
            | st.text(max_size=3)
        )
        # Keeping brackets balanced lets most mutations pass the S-expression parser.
        tokens[index] = f"{tokens[index]} {replacement}" if tokens[index] in "()" else replacement
    return " ".join(tokens)


def mutate_domain_or_problem(texts):
    domain, problem = texts
    return st.tuples(mutate_text(domain), st.just(problem)) | st.tuples(st.just(domain), mutate_text(problem))


@contextmanager
def allow_single_line_input_error():
    try:
        yield
    except InputError as error:
        assert error.source and len(str(error).splitlines()) == 1


@settings(max_examples=200)
@given(
    st.tuples(mutate_text(ADL_DOMAIN), st.just(ADL_PROBLEM)) | st.tuples(st.just(ADL_DOMAIN), mutate_text(ADL_PROBLEM))
)
def test_mutated_pddl_raises_only_input_errors(texts):
    with allow_single_line_input_error():
        load_problem(*map(Source, texts))


@settings(max_examples=300)
@given(st.sampled_from(EXTENDED_PDDL_PAIRS).flatmap(mutate_domain_or_problem))
def test_mutated_extended_pddl_raises_only_input_errors(texts):
    with allow_single_line_input_error():
        load_problem(*map(Source, texts))


@given(mutate_text(GOALS) | st.text())
def test_mutated_goals_raise_only_input_errors(text):
    with allow_single_line_input_error():
        load_post_task(goals=text)


@settings(max_examples=200)
@given(mutate_text(OBSERVATIONS) | st.text())
def test_mutated_observations_raise_only_input_errors(text):
    with allow_single_line_input_error():
        read_observations(load_cached_post_task(), Source(text))


@settings(max_examples=100)
@given(st.text('0123.,;\t\n\r"% -enaif\0'))
def test_arbitrary_judgements_raise_only_input_errors(text):
    with allow_single_line_input_error():
        read_judgements(Source(text), load_cached_post_task())
