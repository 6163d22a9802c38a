"""The fused update against the general update, which other tests check by enumeration."""

import numpy as np
import pytest

from sips_up import load_task, pddl, read_observations, recognize
from sips_up.loading import read_case
from sips_up.recognition.model.fused_update import FusedUpdater


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
@pytest.mark.parametrize("domain", ["taxi", "block-words"])
def test_the_fused_update_matches_the_general_update(domain, agent, monkeypatch):
    case = read_case(pddl.case_folder(domain, pddl.cases(domain)[0]))
    task = load_task(case.domain, case.problem, case.goals)
    observations = [observation.text for observation in read_observations(task, case.observations)]
    observations = [*observations[:2], "(--)", *observations[2:5], *observations[6:]]
    fused_update, fused_results = FusedUpdater.__call__, []

    def record_fused_update(*arguments):
        fused_results.append(fused_update(*arguments))
        return fused_results[-1]

    monkeypatch.setattr(FusedUpdater, "__call__", record_fused_update)
    fused = recognize(task, observations, agent=agent)
    assert sum(result is not None for result in fused_results) >= 6
    monkeypatch.setattr(FusedUpdater, "__call__", lambda *_: None)
    general = recognize(task, observations, agent=agent)
    np.testing.assert_allclose(fused.posteriors, general.posteriors, atol=1e-12)
    assert fused.nodes == general.nodes
