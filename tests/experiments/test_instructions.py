import shutil

import pytest

from sips_up import InputError, pddl
from sips_up.experiments.instructions import evaluate_case


def test_a_case_without_a_true_goal_is_rejected(tmp_path):
    case_directory = shutil.copytree(pddl.case_folder("taxi", "direct"), tmp_path / "unlabelled")
    (case_directory / "real_hyp.dat").unlink()
    with pytest.raises(InputError, match="unlabelled: no true goal"):
        evaluate_case(case_directory, "robot", range(1), "words")
