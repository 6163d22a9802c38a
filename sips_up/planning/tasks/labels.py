"""The display names of goals, for tables, figures and output records."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from unicodedata import normalize

_ATOM = re.compile(r"\(\s*([^\s()][^()]*)\)")
_BETWEEN_ATOMS = re.compile(r"[\s,]*(\(\s*and[\s,]*\)[\s,]*)?", re.IGNORECASE)
MAX_LABEL_LENGTH = 34  # characters; a goal that fits in these is its own label

type _Atoms = list[tuple[str, ...]]


def build_goal_labels(texts: Sequence[str], user_labels: Sequence[str] = ()) -> tuple[str, ...]:
    """Return a label for each goal in `texts`: its entry in `user_labels`, else a short form, else its text.

    Only conjunctions of atoms are shortened, and a short form is used only if no other goal has it.
    """
    user_labels = user_labels or [""] * len(texts)
    unnamed_atoms = {text: parse_goal_atoms(text) for text, name in zip(texts, user_labels, strict=True) if not name}
    chain_labels = {text: _format_chain(atoms) for text, atoms in unnamed_atoms.items() if atoms}
    common_atoms = _find_common_atoms(list(unnamed_atoms.values()))
    long_goals = {text: atoms for text, atoms in unnamed_atoms.items() if atoms and len(text) > MAX_LABEL_LENGTH}
    short_labels = {text: label for text, label in chain_labels.items() if label}
    for text, atoms in long_goals.items():
        distinct_atoms = [atom for atom in atoms if atom not in common_atoms]
        short_labels.setdefault(
            text, f"… {_format_compact(distinct_atoms)}" if common_atoms and distinct_atoms else _format_compact(atoms)
        )
    label_counts = Counter(map(normalise_label, [*short_labels.values(), *set(user_labels)]))
    short_labels = {text: label for text, label in short_labels.items() if label_counts[normalise_label(label)] == 1}
    return tuple(name or short_labels.get(text, text) for text, name in zip(texts, user_labels, strict=True))


def normalise_label(label: str) -> str:
    """Return `label` as a comparison key that ignores case, spacing and Unicode normal form."""
    return " ".join(normalize("NFC", label.casefold()).split())


def parse_goal_atoms(goal: str) -> _Atoms | None:
    """Return the atoms of `goal` as tuples of words, or None if it is not a conjunction of atoms."""
    if not _BETWEEN_ATOMS.fullmatch(_ATOM.sub(",", goal)):
        return None
    return [tuple(atom.split()) for atom in _ATOM.findall(goal)] or None


def find_object_chain(atoms: Sequence[Sequence[str]]) -> list[str]:
    """Return the objects that the binary `atoms` link in a chain: d, r, y for (on r y) (on d r).

    The result is empty unless exactly one object starts a chain.
    """
    next_object = {atom[1]: atom[2] for atom in atoms if len(atom) == 3}
    starts = next_object.keys() - next_object.values()
    chain = list(starts) if len(starts) == 1 else []
    while chain and chain[-1] in next_object:
        chain.append(next_object.pop(chain[-1]))
    return chain


def _format_chain(atoms: _Atoms) -> str:
    """Return a label like `dry` or `b1 on b2 on b3` if `atoms` only chain objects and mark the ends; else ""."""
    links = [atom for atom in atoms if len(atom) == 3]
    if len(atoms) < 3 or len({atom[0] for atom in links}) != 1:
        return ""
    chain = find_object_chain(links)
    ends = tuple(chain[:1]), tuple(chain[-1:])
    if len(chain) != len(links) + 1 or any(len(atom) != 3 and atom[1:] not in ends for atom in atoms):
        return ""
    is_single_letters = all(len(name) == 1 and name.isalpha() for name in chain)
    return ("" if is_single_letters else f" {links[0][0]} ").join(chain)


def _find_common_atoms(goals: Sequence[_Atoms | None]) -> set[tuple[str, ...]]:
    """Return the atoms that all `goals` share, if some goal's label is too long with them; else an empty set.

    A goal that is not a conjunction of atoms is None in `goals`, and makes the result empty.
    """
    if len(goals) < 2 or not all(goals):
        return set()
    common_atoms = set(goals[0] or ()).intersection(*(atoms or () for atoms in goals))
    return (
        common_atoms
        if common_atoms and any(len(_format_compact(atoms or [])) > 2 * MAX_LABEL_LENGTH for atoms in goals)
        else set()
    )


def _format_compact(atoms: _Atoms) -> str:
    """Return `atoms` in the form `on a b, b c & clear a`, which names a repeated predicate once."""
    return " & ".join(
        f"{predicate} {', '.join(' '.join(atom[1:]) for atom in group)}".rstrip(", ")
        for predicate, group in groupby(atoms, key=lambda atom: atom[0])
    )
