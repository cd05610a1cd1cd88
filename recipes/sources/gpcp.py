"""The Global Precipitation Climatology Project, as NOAA serves it."""

from earthmark.recipes.sources import Source

SOURCE = Source("gpcp", lambda dataset: "precip" in dataset.variables, names={"precip": "pr"})
