from pathlib import Path

import pytest

from earthmark.errors import StudyError, redact
from earthmark.pipelines.arguments import gather, name_from_path
from earthmark.study import load_study

CLEAN = """\
period: 1981-2013
datasets:
  NO: {role: reference, path: obs/é *.nc}
  2020: {role: model, path: ../run, period: 0101-0130}
"""


def load(text, encoding="utf-8"):
    Path("studies").mkdir(exist_ok=True)
    Path("studies/s.yaml").write_bytes(text.encode(encoding))
    return load_study("studies/s.yaml")


def test_names_and_years_are_text_and_paths_start_at_the_study(tmp_path):
    study = load(CLEAN)
    assert list(study.datasets) == ["NO", "2020"]
    assert study.datasets["2020"].period == tuple(range(101, 131))
    assert study.datasets["2020"].path == (str(tmp_path / "run"),)
    assert study.datasets["NO"].path == (str(tmp_path / "studies/obs/é *.nc"),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_on_windows_is_the_same_study(encoding):
    assert load(CLEAN.replace("\n", "\r\n"), encoding) == load(CLEAN)


@pytest.mark.parametrize("period", ["[1981, 2013]", "1981–2013", "1981 - 2013", "'1981:2013'"])
def test_ways_to_write_a_period(period):
    assert load(CLEAN.replace("1981-2013", period)) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("period: 1981", "perod: 1981", "unknown key 'perod'. Did you mean 'period'?"),
        ("path: ../run", "pth: ../run", "datasets.2020: unknown key 'pth'. Did you mean 'path'?"),
        ("role: model, ", "", "datasets.2020.role: this key is required"),
        ("1981-2013", "2013-1981", "is not a period"),
        ("  2020:", "  NO:", "line 4: NO is given twice"),
        ("  2020:", "\t2020:", "line 4"),
        ("role: model", "role: model, units: {tass: K}", "Did you mean 'tas'?"),
        ("period: 1981-2013", "fingerprint: {train: 1981-2000, test: 2000-2005}", "share 2000"),
    ],
)
def test_a_wrong_study_is_told_where(old, new, message):
    with pytest.raises(StudyError, match=r"s\.yaml") as error:
        load(CLEAN.replace(old, new))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("a/tas_Amon_MIROC6_amip_r1i1p1f1_gn_197901-201412.nc", "MIROC6_amip"),
        ("runs/ace2/", "ace2"),
        ("runs/v1.2", "v1.2"),
        ("ERA5/*.nc", "ERA5"),
        ("ERA5/tas_1990.nc", "ERA5"),
        ("https://me:secret@example.org/control.zarr", "control"),
    ],
)
def test_a_dataset_is_named_after_its_path(path, name):
    assert name_from_path(path) == name


def test_only_files_of_one_name_in_one_folder_are_one_dataset():
    entries = {}
    gather(
        ["a/tas_X_1990.nc", "a/pr_X_1991.nc", "b/tas_X_1990.nc", "Y=c/tas_X.nc"], "model", entries
    )
    gather("a/tas_X_1990.nc", "reference", entries)
    assert {name: len(e["path"]) for name, e in entries.items()} == {
        "X": 2,
        "b-X": 1,
        "Y": 1,
        "X-reference": 1,
    }


def test_credentials_are_hidden():
    text = redact("https://me:p@ss@example.org/a.nc?token=SECRET&x=1: cannot be read")
    assert text == "https://***@example.org/a.nc?***: cannot be read"
