import json

import pytest

from derain_ros.cli.main import main


@pytest.fixture
def derain(toy_model, capsys):
    """`derain run` in this process, with the toy model. Returns the JSON summary, or else the error text."""

    def run(*arguments, status=0):
        assert main(["run", "--model", str(toy_model), "--json", *map(str, arguments)]) == status
        out, run.stderr = capsys.readouterr()
        return json.loads(out) if out else run.stderr

    return run
