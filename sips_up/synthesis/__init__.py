"""Readable policies, synthesised from noisy demonstrations without labels.

    ```python
    from sips_up.synthesis import Policy, Program, Settings, infer_labels, learn, score, stop_sign

    task = stop_sign.task()  # or Task.load("task.toml")
    demonstrations = stop_sign.demonstrate(10)  # or [task.read(path) for path in paths]
    program, history = learn(task, demonstrations, Settings(climbs=2), seed=0)
    print(program, program.size, score(program, task, stop_sign.demonstrate(3, seed=1)))
    posterior = infer_labels(program, task, demonstrations[0])  # [step, label]

    program.save("program.json")
    policy = Policy(Program.load("program.json"), task, seed=0)
    state = {"pos": 95, "vel": 20, "target": 100, "vMax": 20, "accMax": 6, "decMax": -5}
    controls = policy.act(state)
    assert policy.label == "DEC"
    ```

A demonstration is any mapping from names to columns. `Task(labels, state, controls)` builds a task
in code, where the means of a `Control` may also be functions of a dict of arrays.

In a task's file, `[define]` names formulas for use in means, and `[columns]` gives CSV headings
that differ from the names. Units are products, quotients and whole powers of any names; nothing is
converted, so `km` and `m` are unrelated. A mean may use `+ - * / ^`, comparisons (worth 0 or 1),
`abs atan clip cos exp max min round sin sqrt` and `where(test, yes, no)`. Formulas are never run as
code. The limits are 16 labels, 64 state columns, 200,000 steps in all and 200 MB a file, and 2,000
characters and 50 levels a formula.

In a program, `A | B -> C` applies under label A or B, and a guard joins probabilistic predicates (`Coin`s) with
`and` and `or`. A predicate counts as 4 nodes, plus one for each column, number and operator of its expression. Each
`and`, `or`, `|` and absent guard is one more. That count gives the Plunder authors' programs their
published sizes.

Learning is expectation-maximisation, in `climbs` EM runs. Half start from no rules, and half from a
random subset of the rules of the best program so far.

- While learning, a step's label is random with probability 0.01 at first, then 0.001, and each label's
  density is at least 0.001 of the best label's. So a single outlier cannot justify a rule.
- The E-step is exact, by forward-backward. With `particles` it is a particle filter, as in the
  paper.
- The M-step adds, removes, replaces, reorders, merges and splits rules. Thousands of expressions
  are screened for each position in a guard, and L-BFGS fits the thresholds and slopes of the best few programs.
- All expressions of up to 4 nodes of `+ - * /`, `abs` and squares are enumerated, as is `abs(a) +
  abs(b)`. Those in use grow to 12 nodes, with factors of 2 and 1/2. Units must agree, and a divisor
  must keep one sign in the demonstrations.
- The penalty is `size_penalty` for each node, and each column that a program reads costs 1.5 nodes. A
  repeated expression counts as one node. A lower penalty helps when there are few switches, but can
  overfit.
- The best EM run is selected by 0.7 of the exact log-likelihood plus 0.3 of an open-loop one, which
  penalises a program that would keep the wrong label after missing a switch. `learning.margins` then
  shifts the thresholds.

`language` defines programs and `learning` learns them. `tasks` and `demonstrations` read the input, `policies` runs a
program, `scoring` evaluates one, and `stop_sign` is an example task.
"""

from sips_up.synthesis.language.programs import Coin, Program, Rule
from sips_up.synthesis.learning.em import Iteration, Learned, Settings, infer_labels, learn, learn_from_labels
from sips_up.synthesis.policies import Policy
from sips_up.synthesis.scoring import Score, score
from sips_up.synthesis.tasks import Control, Task

__all__ = [
    "Coin",
    "Control",
    "Iteration",
    "Learned",
    "Policy",
    "Program",
    "Rule",
    "Score",
    "Settings",
    "Task",
    "infer_labels",
    "learn",
    "learn_from_labels",
    "score",
]
