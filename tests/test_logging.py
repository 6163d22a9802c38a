import subprocess
import sys

SCRIPT = """
import logging
from sips_up import load_task, pddl
load_task(*pddl.problem_files("taxi", pddl.problems("taxi")[0]))
print(logging.root.handlers)
"""


def test_loading_leaves_the_root_logger_unconfigured():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.stdout.strip() == "[]", process.stderr
