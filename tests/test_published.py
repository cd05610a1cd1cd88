"""The classifiers of Brunner and Sippel (2023)."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from builders import climate, write

import earthmark
from earthmark.models.classifier import load_classifier

LOGISTIC = "published/binary_logreg_absolute_historical_lm_gm.sav"


@pytest.mark.parametrize("name", ["binary", "multi_class"])
def test_the_networks_give_what_keras_gives(shared, name):
    expected = xr.load_dataset(shared / "published/cnn_expected.nc")
    network = load_classifier(str(shared / f"published/{name}_cnn_deseas_historical_lm_gm.h5"))
    assert list(network.classes) == list(expected[expected[name].dims[1]].values)
    np.testing.assert_allclose(
        network.probabilities(expected.anomaly.values, np.zeros(12)),
        expected[name],
        atol=1e-5,
        rtol=0,
    )


def test_the_logistic_regression_on_real_files(shared, command):
    expected = {
        "daily/t2m_ERA5_20170101T12.nc": (1, 0.999, 1),
        "monthly/tas_mon_MERRA_*": (240, 0.998, 1),
        "daily/tas_day_MIROC6_*": (1, 0, 0),
        "monthly/tas_mon_NorESM1-M_*": (240, 0, 0),
        "daily/tas_day_CMCC-CM2-SR5_*": (1, 0.981, 1),
    }
    paths = [f"d{number}={shared}/data/{path}" for number, path in enumerate(expected)]
    assert command("classify", *paths, "--classifier", shared / LOGISTIC, "--out", "out")[0] == 0
    results = earthmark.Results.open("out")
    table = results.metrics.pivot(index="dataset", columns="statistic", values="value").round(3)
    table.insert(
        0, "maps", results.fields["fingerprint"].dataset.to_dataframe().dataset.value_counts()
    )
    assert list(table.itertuples(index=False, name=None)) == list(expected.values())


def test_the_land_mask_is_found_one_folder_up(shared, command):
    Path("data/classifiers").mkdir(parents=True)
    path = shutil.copy(shared / LOGISTIC, "data/classifiers")
    status, printed = command("classify", write(climate(), "a.nc"), "--classifier", path)
    assert status == 2
    assert "land_mask.nc" in printed
    shutil.copy(shared / "published/land_mask.nc", "data")
    assert load_classifier(str(Path(path).absolute())).mask.sum() == 6888


def test_a_pickle_cannot_run_code(command):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    Path("absolute.sav").write_bytes(pickle.dumps(Payload()))
    status, printed = command("classify", write(climate(), "a.nc"), "--classifier", "absolute.sav")
    assert (status, Path("ran").exists()) == (1, False)
    assert "it would run pathlib" in printed
