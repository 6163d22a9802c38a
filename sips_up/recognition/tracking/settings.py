"""The settings of a `sips` observer, apart from its agent and its prior."""

from collections.abc import Mapping
from dataclasses import dataclass

from sips_up.agents.model import InferenceBudget
from sips_up.errors import check_count, check_flag, check_range
from sips_up.planning.multi_agent import normalise_other_agent_names
from sips_up.recognition.gaps.long_gaps import GapWeights
from sips_up.recognition.model.initial_states import MAX_INITIAL_STATES
from sips_up.recognition.model.sensor import NoiseSetting
from sips_up.speech.scorers import Scorer, resolve_scorer


@dataclass(frozen=True)
class Settings:
    """The validated settings of a `sips` observer, which docs/method.md describes."""

    seed: int  # for all sampling; derived from the user's seed
    gaps: bool
    complete: bool
    flip: NoiseSetting | None  # None means the default rate, or possibly a noise-free sensor
    reading_sd: NoiseSetting
    explain: bool
    unlisted_prior: float
    time_limit: float | None
    plans: int
    weights: GapWeights
    budget: InferenceBudget
    others: tuple[str, ...] = ()  # the names of the other agents, or of their actions
    worlds: int = MAX_INITIAL_STATES  # the number of possible initial states kept
    shortlist: int | None = None  # the number of active goals; None for the default
    scorer: str | Scorer = "words"

    def __post_init__(self) -> None:
        """Validate and normalize the fields, and load the model that `scorer` names, if any."""
        resolve_scorer(self.scorer)  # so that a missing model fails here, and not at the first utterance
        check_count("seed", self.seed, minimum=0)
        for flag in ("gaps", "complete", "explain"):
            check_flag(flag, getattr(self, flag))
        check_range("unlisted_prior", self.unlisted_prior, 1e-9, 1 - 1e-9)
        if self.shortlist is not None:
            check_count("shortlist", self.shortlist, minimum=2)
        check_range("plans", self.plans, 1, 10_000)
        check_count("worlds", self.worlds)
        check_range("worlds", self.worlds, 1, 10_000)
        object.__setattr__(self, "plans", int(self.plans))
        object.__setattr__(self, "others", normalise_other_agent_names(self.others))
        for name in ("flip", "reading_sd"):  # copied, since the caller may later mutate a mapping
            if isinstance(value := getattr(self, name), Mapping):
                object.__setattr__(self, name, dict(value))
