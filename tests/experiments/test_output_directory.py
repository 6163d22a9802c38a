import json

import click
from click.testing import CliRunner

from sips_up.cli.group import LazyGroup
from sips_up.experiments.common import out_option, write_results


@click.command()
@out_option
@click.pass_context
def command(context, out):
    write_results(out, {"by": context.info_name})


def test_an_experiment_replaces_its_own_results_and_no_others(tmp_path):
    group = LazyGroup({"one": (__name__, ""), "two": (__name__, "")})
    runs = [CliRunner().invoke(group, [name, "--out", str(tmp_path)]) for name in ("one", "one", "two")]
    assert [run.exit_code for run in runs] == [0, 0, 2]
    assert "holds the results of 'one'" in runs[2].stderr
    assert json.loads((tmp_path / "results.json").read_text()) == {"by": "one"}
