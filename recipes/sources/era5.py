"""ERA5 and ERA-Interim as NetCDF from the Climate Data Store."""

import xarray as xr

from earthmark.recipes.sources import Source


def _recognises(dataset: xr.Dataset) -> bool:
    converted = "grib_to_netcdf" in str(dataset.attrs.get("history"))
    named = any(name in dataset.variables for name in ("t2m", "msl", "expver"))
    return converted or named or dataset.attrs.get("GRIB_centre") == "ecmf"


SOURCE = Source(
    "era5",
    _recognises,
    names={
        "t2m": "tas",
        "skt": "ts",
        "sst": "tos",
        "msl": "psl",
        "sp": "ps",
        "u10": "uas",
        "v10": "vas",
        "t": "ta",
        "u": "ua",
        "v": "va",
        "q": "hus",
        "z": "zg",
        "tp": "pr",
        "mtpr": "pr",
        "avg_tprate": "pr",
        "lsm": "sftlf",
    },
    streams="expver",
)
