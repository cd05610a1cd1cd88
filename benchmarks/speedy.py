"""The classifiers' accuracy on a perturbed-physics ensemble of SPEEDY, over several seeds.

    python benchmarks/speedy.py FOLDER [--seeds 3]

FOLDER holds daily `tas_day_SPEEDY-<run>_*.nc` for 2001-2003.
"""

import argparse

import pandas as pd

import earthmark

RUNS = {"truth1": "reference", "truth2": "reference"} | dict.fromkeys(
    ["a1", "a2", "b1", "c1"], "model"
)


def scores(folder: str, seed: int, out: str) -> pd.DataFrame:
    study = {
        "datasets": {
            run: {"role": role, "path": f"{folder}/tas_day_SPEEDY-{run}_*.nc"}
            for run, role in RUNS.items()
        },
        "diagnostics": [],
        "fingerprint": {
            "train": "2001-2002",
            "test": 2003,
            "classifiers": ["default", "logistic", "cnn", "xgboost"],
            "control": False,
            "seed": seed,
        },
    }
    rows = earthmark.run(study, out=out, report=False).select("fingerprint", dataset="all")
    print(
        rows[["statistic", "value", "low", "high"]]
        .assign(seed=seed)
        .round(3)
        .to_string(index=False),
        flush=True,
    )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", default="build/bench/speedy")
    args = parser.parse_args()
    rows = pd.concat([scores(args.folder, seed, args.out) for seed in range(args.seeds)])
    print(rows.groupby("statistic").value.agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
