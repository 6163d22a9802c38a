"""Text descriptions of ground actions: `(unlock ann k1 d2)` is "unlock person ann red key k1 red door d2"."""

from collections import defaultdict

from sips_up.planning.epistemic import find_static_facts
from sips_up.planning.tasks.task import Action, Task

_MAX_ATTRIBUTE_VALUES = 3  # a predicate with more values for one object is treated as a relation, not an attribute


class ActionDescriber:
    """Describes actions and objects in words.

    An object is described by its types, and by the static facts with that object as first argument. Static facts that
    are hidden, or only believed, count too: a key that may be red can be "the red key".
    """

    def __init__(self, task: Task) -> None:
        """Describe each object of `task` by its static attributes, its types and its name, such as "red key k1"."""
        types = task.language.get_object_types()
        values: dict[tuple[str, str], list[str]] = defaultdict(list)
        hidden_atoms = [task.atoms[fact] for fact in find_static_facts(task)] if task.uncertainty else []
        for predicate, *arguments in sorted({*task.static_atoms, *hidden_atoms}):
            if len(arguments) == 1:
                values[arguments[0], predicate].append(predicate)
            elif len(arguments) == 2:
                name, value = arguments
                # A predicate between objects of one type, such as adjacency, is a relation and not an attribute.
                if types.get(name) != types.get(value) or types.get(name) == ["object"]:
                    values[name, predicate].append(value)
        attributes: dict[str, list[str]] = defaultdict(list)
        for (name, _), attribute_values in values.items():
            attributes[name] += attribute_values * (len(attribute_values) <= _MAX_ATTRIBUTE_VALUES)
        self.object_types = {name: type_names[0] for name, type_names in types.items()}
        self.object_descriptions = {
            name: " ".join(dict.fromkeys(word for word in (*attributes[name], *type_names, name) if word != "object"))
            for name, type_names in types.items()
        }

    def __call__(self, action: Action) -> str:
        """Return `action` in words: its schema name, then each argument's description, as in "take red key k1"."""
        return " ".join(
            [action.schema, *(self.object_descriptions.get(argument, argument) for argument in action.arguments)]
        )
