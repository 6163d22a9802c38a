"""The true policies of the simulated demonstrations, as a reference. No learner has access to them."""

from sips_up.experiments.plunder.tasks import BENCHMARKS, MERGE_NOISE
from sips_up.synthesis import stop_sign
from sips_up.synthesis.language.expressions import parse_expression
from sips_up.synthesis.language.programs import Coin, Program, Rule

_HARD_THRESHOLD_SLOPE = 1e6  # steep enough to act as a deterministic comparison


def _build_rule(sources: set[int], target: int, *thresholds: tuple[str, float, float]) -> Rule:
    """Return a rule that switches from any label index in `sources` to `target` if all `thresholds` pass.

    A label is a discrete action of the task. Each threshold is (expression text, value, slope), and passes with
    probability sigmoid(slope * (expression - value)).
    """
    clause = tuple(Coin(parse_expression(text), *parameters) for text, *parameters in thresholds)
    return Rule(frozenset(sources), target, (clause,))


def _build_headway_threshold(lane: str, seconds: float, slope: float) -> tuple[str, float, float]:
    """Return a threshold for `_build_rule` on whether the time to reach the car in `lane` exceeds `seconds`.

    `lane` is "l", "f" or "r", for the left, current or right lane. `slope` is the steepness of the sigmoid.
    """
    return f"({lane}_x - x) / vx", seconds, slope


_RULES = {
    "stop-sign": stop_sign.DRIVER.rules,
    "pass-traffic": (
        _build_rule({0}, 0, _build_headway_threshold("f", 1, 30)),
        _build_rule({1, 2, 3}, 0, _build_headway_threshold("f", 1.5, 30)),
        _build_rule({0, 1, 2}, 2, _build_headway_threshold("l", 1, 30), ("l_x - r_x", 0, 1)),
        _build_rule({0, 1, 3}, 3, _build_headway_threshold("r", 1, 30)),
        _build_rule({0, 1, 2, 3}, 1),
    ),
    **dict.fromkeys(
        MERGE_NOISE,
        (
            _build_rule({3}, 3, _build_headway_threshold("r", 0.5, 40)),
            _build_rule({0, 1, 2}, 3, _build_headway_threshold("r", 1, 40)),
            _build_rule({0, 1, 2, 3}, 0, _build_headway_threshold("f", 1, 40)),
            _build_rule({0, 1, 2, 3}, 1),
        ),
    ),
    "pick-place": (_build_rule({0}, 1, ("abs(bx - x)", 0.005, -5000), ("abs(by - y)", 0.005, -5000)),),
    "stack": (
        _build_rule({0}, 1, ("bz1", -0.005, _HARD_THRESHOLD_SLOPE)),
        _build_rule({1}, 2, ("abs(tx2) + abs(ty2)", 0.003, -_HARD_THRESHOLD_SLOPE)),
        _build_rule({2}, 3, ("z", 0.15, 200)),
        _build_rule({3}, 4, ("bz2", -0.005, _HARD_THRESHOLD_SLOPE)),
        _build_rule({4}, 1, ("z", 0.15, 200)),
    ),
}
DEMONSTRATORS = {name: Program(tuple(BENCHMARKS[name].task.labels), rules) for name, rules in _RULES.items()}
