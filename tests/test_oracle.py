"""The scores of an independent implementation. See `oracle/README.md`."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import earthmark

ORACLE = Path(__file__).parent / "oracle"
KEYS = ["diagnostic", "variable", "region", "season", "statistic"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")
    subprocess.run([sys.executable, ORACLE / "make_inputs.py", folder], check=True)
    earthmark.evaluate(
        folder / "model", against=folder / "reference", out=folder / "out", report=False
    )
    return earthmark.Results.open(folder / "out")


@pytest.mark.parametrize("diagnostic", pd.read_csv(ORACLE / "expected.csv").diagnostic.unique())
def test_every_expected_score_is_met(results, diagnostic):
    expected = pd.read_csv(ORACLE / "expected.csv").query("diagnostic == @diagnostic")
    ours = results.metrics.query("dataset == 'model'")
    both = expected.merge(ours, on=KEYS, how="left", suffixes=("", "_ours"), validate="1:1")
    met = abs(both.value_ours - both.value) <= both.atol + both.rtol * abs(both.value)
    assert len(both) >= 8
    assert met.all(), both[~met][[*KEYS, "value", "value_ours"]]
