import pytest

from earthmark.units import conversion

RAIN = "kg m-2 s-1"


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        *[(u, "K", 15, 288.15) for u in ("degC", "Celsius", "deg C", "°C", "degrees_C", "C")],
        *[(u, "K", 288, 288) for u in ("K", "degK", "Kelvin", "deg_K")],
        ("degF", "K", 32, 273.15),
        ("K", "degC", 273.15, 0),
        *[(u, "Pa", 1000, 1e5) for u in ("hPa", "mb", "millibars", "hpa")],
        *[(u, RAIN, 86400, 1) for u in ("mm/day", "mm d-1", "mm day^-1", "kg/m2/day")],
        *[
            (u, RAIN, 1, 1)
            for u in ("kg/m**2/s", "kg m**-2 s**-1", "kg.m-2.s-1", "kg m⁻² s⁻¹", "mm/s")
        ],
        ("m/s", RAIN, 1, 1000),
        ("mm/hr", RAIN, 3600, 1),
        ("m**2 s**-2", "m", 9.80665, 1),
        ("gpm", "m", 1, 1),
        ("(0 - 1)", "%", 0.5, 50),
        ("g/kg", "1", 5, 0.005),
        ("W/m2", "W m-2", 1, 1),
    ],
)
def test_units_as_files_spell_them(source, target, value, expected):
    scale, offset = conversion(source, target)
    assert scale * value + offset == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "source", ["m", "mm", "K", "furlongs per", "kg/(m", "9**9**9**9", "__import__('os')"]
)
def test_what_is_no_rate_of_rain_is_refused(source):
    assert conversion(source, RAIN) is None
