"""Write fixtures with the installed `sips_up`: `python write_fixtures.py OUTPUT_DIRECTORY`."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from scenarios import CUSTOM_AGENT, GENERATE_SETTINGS, SCENARIOS, apply_step, describe_observer, restore_observer

from sips_up import evaluate, generate, pddl, recognize, start
from sips_up.agents.presets import named_agent, write_agent


def write_json(path, value):
    path.write_text(json.dumps(value) + "\n")


def write_stream_checkpoint(scenario, path):
    lines = [step if isinstance(step, str) else json.dumps(dict([step])) for step in scenario.steps_before_save]
    arguments = ["infer", *pddl.problem_files(*scenario.problem), "-", "--checkpoint", path]
    command = [sys.executable, "-m", "sips_up", *arguments]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


def write_checkpoints(directory):
    directory.mkdir(parents=True)
    for name, scenario in SCENARIOS.items():
        path = directory / f"{name}.checkpoint"
        if name == "stream":
            write_stream_checkpoint(scenario, path)
        else:
            observer = start(scenario.load_task(), **scenario.settings)
            for step in scenario.steps_before_save:
                apply_step(observer, step)
            observer.save(path)
        observer = restore_observer(name, path)
        expected = {"restored": describe_observer(observer), "later_posteriors": []}
        for step in scenario.steps_after_restore:
            apply_step(observer, step)
            expected["later_posteriors"].append(observer.posterior.tolist())
        write_json(path.with_suffix(".json"), expected)


def write_agents(directory):
    directory.mkdir()
    for name in ("default", "paper", "human"):
        write_agent(named_agent(name), directory / f"{name}.json")
    write_agent(named_agent(CUSTOM_AGENT), directory / "custom.json")


def write_results(directory):
    """Write the record of `recognize`, and a results file and a benchmark with a custom agent."""
    scenario = SCENARIOS["sampled-subsets"]
    result = recognize(scenario.load_task(), scenario.steps_before_save[:1], queries=["(top e)"])
    write_json(directory / "record.json", result.record())
    agent_path = directory / "agents" / "custom.json"
    with TemporaryDirectory() as working_directory, chdir(working_directory):
        shutil.copytree(pddl.case_folder("taxi", "direct"), "case")
        evaluate("case", out="results.jsonl", agent=agent_path)
        record = json.loads(Path("results.jsonl").read_text())
        del record["working_directory"]
        write_json(directory / "results.jsonl", record)
    domain, problem, _ = pddl.problem_files("block-words", "lamp")
    generate(domain, problem, directory / "benchmark", agent=agent_path, **GENERATE_SETTINGS)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).absolute()
    write_checkpoints(output_directory / "checkpoints")
    write_agents(output_directory / "agents")
    write_results(output_directory)
