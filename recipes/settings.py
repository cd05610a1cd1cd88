"""Refusing a dataset's setting that applies to nothing, since its fault would still be there."""

from collections.abc import Collection, Iterable, Sequence

from earthmark.errors import SourceError, StudyError, unknown
from earthmark.recipes.pieces import Contents, Piece
from earthmark.recipes.records import Record
from earthmark.study import Input
from earthmark.variables import VARIABLES, admits, split_level


def check_settings(
    settings: Input,
    files: Sequence[Contents],
    records: Sequence[Record],
    faults: Collection[str],
    left_out: Collection[str],
) -> None:
    """`faults` and `left_out` name what the files hold besides `records`.

    An archive's index is not asked for all that it has, so its files prove nothing.
    """
    if settings.is_index:
        return
    pieces = [piece for contents in files for piece in contents.pieces]
    unread = {name for contents in files for name in (*contents.faults, *contents.left_out)}
    in_files = {piece.variable for piece in pieces} | unread.intersection(VARIABLES)
    derived = {record.variable for record in records} | VARIABLES.keys() & left_out
    own_names = {name for contents in files for name in contents.names}
    _check_names(settings, "names", settings.names, own_names)
    for key, present in (("units", in_files), ("variables", in_files | derived)):
        # A variable that could not be read may have any level.
        asked = (name for name in getattr(settings, key) if split_level(name)[0] not in unread)
        _check_names(settings, key, asked, present)
    if pieces and not faults:
        _check_axes(settings, pieces, records)


def _check_names(settings: Input, key: str, asked: Iterable[str], present: set[str]) -> None:
    for name in asked:
        if not any(admits([name], one) for one in present):
            raise StudyError(
                f"{settings.where}: `{key}` has {name}, which matches nothing in the files. "
                f"They have {', '.join(sorted(present)) or 'no maps'}. Correct it, or remove it."
            )


def _check_axes(settings: Input, pieces: Sequence[Piece], records: Sequence[Record]) -> None:
    dimensions = sorted({dim for piece in pieces for dim in piece.position})
    if settings.member_dimension and settings.member_dimension not in dimensions:
        mistake = unknown("dimension", settings.member_dimension, dimensions)
        raise StudyError(f"{settings.where}: member_dimension: {mistake}")
    steps = sorted({record.timeline.frequency for record in records} - {"fx"})
    if settings.step and steps and settings.step not in steps:
        raise StudyError(
            f"{settings.where}: `step` is {settings.step}, but the files' own dates give "
            f"{' and '.join(steps)}. Remove it."
        )
    if settings.healpix and not any(piece.layout.plane.mesh for piece in pieces):
        raise StudyError(
            f"{settings.where}: `healpix` is set, but the maps have latitudes and longitudes. "
            "Remove it."
        )


def check_start(pieces: Sequence[Piece], where: str) -> None:
    """`start` must date something, and is one date for all files."""
    counted = [piece.layout for piece in pieces if piece.layout.stamps.origin == "start"]
    if not counted:
        raise StudyError(f"{where}: `start` is set, but the files have dates. Remove it.")
    urls = list({own.stamps.clock: own.file.url for own in counted if own.stamps.clock}.values())
    if len(urls) > 1:
        raise SourceError(
            f"{urls[0]} and {urls[1]} count their time from different moments of the model's own "
            "clock, so one `start` cannot date both. Give their `time` real dates."
        )
