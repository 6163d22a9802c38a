"""Parsing uncertain observations and exogenous events: `?`, `(:any ...)`, confidences and `(:event ...)`."""

from collections.abc import Callable, Iterator, Sequence

from sips_up.errors import InputError
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.observations.states import parse_stated_values, read_state_observation
from sips_up.loading.parsing.s_expressions import Node, parse_number, quote_text
from sips_up.planning.observations import (
    CONFIDENCE_THRESHOLD,
    WAIT,
    ActionSeen,
    AnySeen,
    EventSeen,
    Observation,
    StateSeen,
    WaitSeen,
)
from sips_up.planning.tasks.task import Action, Atom, format_atom


def is_wildcard(argument: str) -> bool:
    """Return whether `argument` is `?` or `?name`, which stand for an unobserved object."""
    return argument.startswith("?")


def find_matching_actions(
    actions: Sequence[Action], candidates: Sequence[int], arguments: Sequence[str]
) -> tuple[int, ...]:
    """Return those of `candidates`, indices into `actions`, whose action has the given `arguments`.

    In `arguments`, `?` matches any object, and a named wildcard such as `?x` the same object wherever it occurs.
    """

    def matches_arguments(action: Action) -> bool:
        binding: dict[str, str] = {}
        return len(action.arguments) == len(arguments) and all(
            pattern == "?" or argument == (binding.setdefault(pattern, argument) if is_wildcard(pattern) else pattern)
            for pattern, argument in zip(arguments, action.arguments, strict=True)
        )

    return tuple(index for index in candidates if matches_arguments(actions[index]))


def read_alternatives(node: Node, read_action: Callable[[Node], Observation]) -> AnySeen:
    """Return the observation for `node`, an `(:any ...)` whose alternatives `read_action` parses.

    The likelihoods of alternatives that match the same action are summed, and all are scaled to a maximum of 1.
    """
    parts = list(_iterate_weighted_items(node))
    if not parts:
        raise InputError("':any' lists no action")
    if len({weight is None for weight, _ in parts}) > 1:
        raise InputError("give a likelihood for each action of ':any', or for none")
    weights = [1.0 if weight is None else weight for weight, _ in parts]
    if min(weights) < 0 or not max(weights):
        raise InputError("the likelihoods of ':any' must not be negative, nor all zero")
    likelihoods: dict[int, float] = {}
    events = ()
    for likelihood, (_, part) in zip(weights, parts, strict=True):
        observation = None if part.head.startswith(":") else read_action(part)
        if not isinstance(observation, ActionSeen | AnySeen | WaitSeen):
            raise InputError(f"':any' lists actions, not {quote_text(part)}")
        events = getattr(observation, "events", ()) or events
        for action in (WAIT,) if isinstance(observation, WaitSeen) else observation.actions:
            if relative_likelihood := likelihood / max(weights):
                likelihoods[action] = likelihoods.get(action, 0.0) + max(relative_likelihood, 1e-100)
    max_likelihood = max(likelihoods.values(), default=1.0)
    scaled_likelihoods = tuple(likelihood / max_likelihood for likelihood in likelihoods.values())
    return AnySeen(str(node), tuple(likelihoods), scaled_likelihoods, events=events)


def read_uncertain_state(node: Node, grounder: ConditionGrounder) -> StateSeen:
    """Return the state observation `node`, in which a number before a literal is the probability that it holds."""
    parts = list(_iterate_weighted_items(node))
    observation = read_state_observation(node.create_node(node.head, *(part for _, part in parts)), grounder)
    true_facts = set(observation.true)
    false_facts = set(observation.false)
    flip_probabilities = dict[int, float]()
    missing_fluents: list[Atom] = []
    for confidence, part in parts:
        if confidence is None:
            continue
        if not 0 <= confidence <= 1:
            raise InputError(f"the confidence in {part} must be from 0 to 1, not {confidence:g}")
        atoms, measurements = parse_stated_values(node.create_node(":seen", part), grounder)
        if measurements:
            raise InputError(f"{part} takes no confidence; reading_sd sets the noise of numbers")
        for atom, value in atoms.items():
            if (fact := grounder.facts.get(atom)) is None:
                is_contradicted = value != (atom in grounder.static_atoms)
                missing_fluents += [atom] * (confidence >= CONFIDENCE_THRESHOLD and is_contradicted)
                continue
            if fact in flip_probabilities:
                raise InputError(f"{format_atom(atom)} is given two confidences")
            flip_probabilities[fact] = min(confidence, 1 - confidence)
            if confidence < 0.5:  # more likely wrong than right
                true_facts ^= {fact}
                false_facts ^= {fact}
    return observation._replace(
        text=str(node),
        true=tuple(sorted(true_facts)),
        false=tuple(sorted(false_facts)),
        flips=tuple(sorted(flip_probabilities.items())),
        unground=tuple(atom for atom in missing_fluents if _can_be_set(atom, grounder)),
    )


def read_event(node: Node, grounder: ConditionGrounder) -> EventSeen:
    """Return the exogenous event for `node`, an `(:event ...)`.

    Its `unground` field lists the atoms and numbers that it changes but that grounding treated as static.
    """
    if any(parse_number(item) is not None for item in node[1:]):
        raise InputError("an event is certain; give an uncertain one as (:seen 0.9 ...)")
    atoms, measurements = parse_stated_values(node, grounder)
    if not (atoms or measurements):
        raise InputError("':event' lists no change")
    lifted_task = grounder.lifted_task
    facts = grounder.facts
    numeric_grounder = grounder.numeric_grounder
    for atom in atoms:
        if not (atom in facts or _can_be_set(atom, grounder)):
            raise InputError(f"{quote_text(atom[0])} is derived, so an event cannot set it")
    for atom, value in list(atoms.items()):
        if value and atom[0] in lifted_task.symbols.object_fluents:  # it has one value at a time
            value_atoms = (candidate for candidate in (*facts, *grounder.static_atoms) if candidate[:-1] == atom[:-1])
            atoms = dict.fromkeys(value_atoms, False) | atoms
    missing_fluents = [
        atom for atom, value in atoms.items() if atom not in facts and value != (atom in grounder.static_atoms)
    ]
    for term, value in measurements.items():
        if isinstance(value, tuple) or (
            lifted_task.position_compiler and lifted_task.position_compiler.is_position_function(term[0])
        ):
            message = f"{format_atom(term)} is an array or a position, which an event cannot set"
            raise InputError(f"{message}; give a position as (:seen ...)")
        if term not in numeric_grounder.fluents and value != numeric_grounder.values.get(term):
            missing_fluents.append(term)
    observation = read_state_observation(node, grounder)
    false_facts = tuple(sorted(facts[atom] for atom, value in atoms.items() if atom in facts and not value))
    # A forced number that is still outside the state is one that nothing reads.
    missing_fluents = [atom for atom in missing_fluents if atom not in lifted_task.additions.forced_fluents]
    return EventSeen(
        str(node), observation.true, false_facts, numbers=observation.numbers, unground=tuple(missing_fluents)
    )


def _can_be_set(atom: Atom, grounder: ConditionGrounder) -> bool:
    """Return whether the predicate of `atom` is declared and is neither derived nor equality."""
    lifted_task = grounder.lifted_task
    return atom[0] != "=" and atom[0] in lifted_task.symbols.predicates.keys() - lifted_task.derived_predicates.keys()


def _iterate_weighted_items(node: Node) -> Iterator[tuple[float | None, Node]]:
    """Yield (weight, list) for each list after the head of `node`. The weight is the number before it, or None."""
    weight = None
    for item in node[1:]:
        if isinstance(item, Node):
            yield weight, item
            weight = None
        elif weight is not None or (weight := parse_number(item)) is None:
            raise InputError(f"expected '(' but found {quote_text(item)}")
    if weight is not None:
        raise InputError(f"{weight:g} stands before nothing; a number precedes what it is about")
