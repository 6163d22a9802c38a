"""Relaxed reachability of actions and atoms: tarski's logic program, solved by clingo.

The relaxed operators are passed to tarski with mangled names (p1, v0, c7), so that none can clash in the logic program.
There an object is represented by its rank in order of name.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, override

from tarski import fstrips, syntax
from tarski.reachability.asp import LogicProgram, ReachabilityLPCompiler

from sips_up.errors import LimitError, SipsError
from sips_up.loading import limits
from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.grounding import solver
from sips_up.loading.grounding.operators import Operator, RelaxedDomain
from sips_up.loading.parsing.formulas import Type
from sips_up.planning.tasks.task import Atom

# A program whose size bounds are within both counts is quick to solve, and needs no subprocess.
_MAX_IN_PROCESS_LITERALS, _MAX_IN_PROCESS_BINDINGS = 1_000_000, 100_000_000


class ReachabilityResult(NamedTuple):
    """The ground actions and changing atoms that are reachable in the delete relaxation."""

    bindings: list[list[tuple[str, ...]]]  # for each schema, the values its parameters can take
    changeable_atoms: list[Atom]  # sorted


def compute_reachability(lifted_task: LiftedTask) -> ReachabilityResult:
    """Return the schema bindings and changeable atoms of `lifted_task` that the delete relaxation reaches.

    A large task is solved in a subprocess, under time and memory limits.
    """
    relaxed_domain = RelaxedDomain(lifted_task)
    operators = relaxed_domain.actions + relaxed_domain.auxiliary_operators
    if sum(operator.size for operator in operators) > limits.SCHEMA_LITERALS:
        message = f"the actions hold more than the limit of {limits.SCHEMA_LITERALS:,} literals"
        raise LimitError(message, lifted_task.domain_name)
    encoding = _ProgramEncoding(lifted_task, relaxed_domain)
    program = encoding.build_program(operators)
    bounds = [relaxed_domain.compute_size_bounds(operator) for operator in operators]
    if (
        sum(bound for bound, _ in bounds) <= _MAX_IN_PROCESS_LITERALS
        and sum(bound for _, bound in bounds) <= _MAX_IN_PROCESS_BINDINGS
    ):
        return encoding.decode_model(solver.solve_program(program))
    return encoding.decode_model(_solve_in_subprocess(program, lifted_task.problem_name))


def _solve_in_subprocess(program: str, source: str) -> str:
    """Return the atoms of the model of the clingo `program`, separated by spaces.

    Raise `LimitError`, naming the file `source`, beyond `limits.REACHABILITY_SECONDS` or `limits.REACHABILITY_BYTES`.
    """
    timeout, max_bytes = limits.REACHABILITY_SECONDS, limits.REACHABILITY_BYTES
    command = [sys.executable, "-P", solver.__file__, str(timeout), str(max_bytes)]
    process = subprocess.run(command, input=program, capture_output=True, text=True, check=False)
    if process.returncode == solver.OVER_LIMIT_STATUS:
        message = f"grounding needs more than the limit of {timeout} s or {max_bytes // 10**6} MB"
        raise LimitError(f"{message}; look for an action with many loosely bound parameters", source)
    if process.returncode:
        last_error_line = process.stderr.strip().rpartition("\n")[2]
        raise SipsError(f"the grounder ended with status {process.returncode}: {last_error_line}")
    return process.stdout


class _ReachabilityCompiler(ReachabilityLPCompiler):
    """Extends tarski's reachability program with negated static atoms, delete effects and numeric object ids."""

    @override
    def process_formula(self, f: Any) -> list[Any]:
        """Return the rule-body literals for tarski's formula `f`, with a negated atom as negation by failure."""
        if syntax.is_neg(f):
            return [f"not {self.tarski_atom_to_lp_atom(f.subformulas[0])}"]
        return super().process_formula(f)

    @override
    def process_effect(self, lang: Any, eff: Any, action_name: str) -> tuple[Any, list[Any]]:
        """Return the rule head for the effect `eff`, its atom prefixed `added_` or `deleted_`, and an empty body."""
        change = "deleted" if isinstance(eff, fstrips.DelEffect) else "added"
        return f"{change}_{self.tarski_atom_to_lp_atom(eff.atom)}", []

    @staticmethod
    @override
    def process_term(t: Any) -> str:
        """Return the logic-program text of tarski's term `t`. A constant such as `c7` becomes its id, 7."""
        is_constant = isinstance(t, syntax.Constant)
        return t.symbol[1:] if is_constant else ReachabilityLPCompiler.process_term(t)


class _LiteralConjunction(syntax.CompoundFormula):
    """A conjunction without quantifiers, which skips the deep copy that tarski makes to eliminate quantifiers."""

    def __deepcopy__(self, memo: dict[int, Any]) -> _LiteralConjunction:
        """Return this object uncopied. tarski copies a formula only to eliminate quantifiers, and this has none."""
        return self


class _ProgramEncoding:
    """Translates a relaxed domain to a logic program, and the program's model back to names."""

    def __init__(self, lifted_task: LiftedTask, relaxed_domain: RelaxedDomain) -> None:
        self._lifted_task, self._relaxed_domain = lifted_task, relaxed_domain
        self._language = fstrips.language()
        self._object_ids = {name: str(i) for i, name in enumerate(sorted(lifted_task.symbols.objects))}
        self._predicates: dict[str, Any] = {}
        self._sorts: dict[Type, Any] = {}
        self._constants: dict[str, Any] = {}

    def build_program(self, operators: list[Operator]) -> str:
        """Return the text of the reachability program for `operators`, which must start with one for each schema."""
        lifted_task, rules = self._lifted_task, LogicProgram()
        compiler = _ReachabilityCompiler(None, rules)
        for index, operator in enumerate(operators):
            compiler.process_action(self._encode_operator(f"a{index}", operator), self._language, rules)

        # clingo links each rule that derives an atom to each rule that reads it. With one rule in
        # between, the links grow with the sum of those numbers and not with their product.
        for predicate in self._predicates.values():
            atom = f"atom_{predicate.name}({','.join(f'X{i}' for i in range(predicate.arity))})"
            rules.rule(atom, [f"added_{atom}"])

        # Objects and initial atoms are the bulk of a problem, and need no compiling.
        for type_, sort in self._sorts.items():
            for member in lifted_task.symbols.get_objects_of_type(type_):
                rules.rule(f"type_{sort.name}({self._object_ids[member]})")
        for predicate, *objects in sorted(self._relaxed_domain.initial_atoms):
            if predicate in self._predicates:
                arguments = ",".join(map(self._intern_object, objects))
                rules.rule(f"atom_{self._predicates[predicate].name}({arguments})")

        output_signatures = [f"action_a{i}/{len(schema.parameters)}" for i, schema in enumerate(lifted_task.schemas)]
        for name in sorted(lifted_task.changed_predicates):
            signature = f"{self._predicates[name].name}/{self._predicates[name].arity}"
            output_signatures += f"atom_{signature}", f"deleted_atom_{signature}"
        return "\n".join([*rules.rules, "#show.", *(f"#show {signature}." for signature in output_signatures)])

    def _intern_object(self, name: str) -> str:
        """Return the number, as text, that stands for the object `name` in the logic program, assigning one if new.

        Only values of compiled numeric functions, such as `3/4`, can be new.
        """
        return self._object_ids.setdefault(name, str(len(self._object_ids)))

    def _encode_operator(self, name: str, operator: Operator) -> Any:
        """Return `operator` as a tarski action called `name`."""
        language, variables = self._language, {}
        for index, (variable, type_) in enumerate(operator.parameters.items()):
            if type_ not in self._sorts:
                self._sorts[type_] = language.sort(f"t{len(self._sorts)}")
            variables[variable] = syntax.Variable(f"?v{index}", self._sorts[type_])
        literals = [(self._encode_atom(atom, variables), is_positive) for atom, is_positive in operator.precondition]
        parts = [atom if is_positive else syntax.neg(atom) for atom, is_positive in literals]
        effects = [
            (fstrips.AddEffect if is_positive else fstrips.DelEffect)(self._encode_atom(atom, variables))
            for atom, is_positive in operator.effect
        ]
        parameters = syntax.VariableBinding(list(variables.values()))
        precondition = _LiteralConjunction(syntax.Connective.And, parts) if len(parts) > 1 else syntax.land(*parts)
        return fstrips.Action(language, name, parameters, precondition, effects)

    def _encode_atom(self, atom: Atom, variables: Mapping[str, Any]) -> Any:
        """Return `atom` as a tarski atom over `variables`, declaring its predicate and constants if they are new."""
        language, (predicate, *names) = self._language, atom
        for name in names:
            if name not in variables and name not in self._constants:
                self._constants[name] = language.constant(f"c{self._intern_object(name)}", "object")
        terms = [variables[name] if name in variables else self._constants[name] for name in names]
        if predicate == "=":
            return terms[0] == terms[1]
        if predicate not in self._predicates:
            mangled_name = f"p{len(self._predicates)}"
            self._predicates[predicate] = language.predicate(mangled_name, *["object"] * len(terms))
        return self._predicates[predicate](*terms)

    def decode_model(self, model: str) -> ReachabilityResult:
        """Return the bindings and changeable atoms in `model`, clingo's space-separated output."""
        lifted_task = self._lifted_task
        self._check_limit(model.count("action_"), limits.GROUND_ACTIONS, "ground actions")
        get_object_name = {object_id: name for name, object_id in self._object_ids.items()}.__getitem__
        rows: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
        for symbol in model.split():
            name, _, id_list = symbol.partition("(")
            rows[name].append(tuple(map(get_object_name, id_list[:-1].split(","))) if id_list else ())
        changeable_atoms: list[Atom] = []
        for predicate in lifted_task.changed_predicates:
            name = self._predicates[predicate].name
            reached_atoms = {(predicate, *row) for row in rows[f"atom_{name}"]}
            deleted_atoms = {(predicate, *row) for row in rows[f"deleted_atom_{name}"]}
            changeable_atoms += (reached_atoms - lifted_task.initial_atoms) | (reached_atoms & deleted_atoms)
        self._check_limit(len(changeable_atoms), limits.GROUND_FACTS, "changeable facts")
        bindings = [sorted(rows[f"action_a{i}"]) for i in range(len(lifted_task.schemas))]
        return ReachabilityResult(bindings, sorted(changeable_atoms))

    def _check_limit(self, count: int, limit: int, description: str) -> None:
        """Raise `LimitError` if `count` exceeds `limit`. `description` names what was counted."""
        if count > limit:
            message = f"{count:,} {description} are more than the limit of {limit:,}"
            raise LimitError(message, self._lifted_task.problem_name)
