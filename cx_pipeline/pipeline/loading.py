"""The settings, with the checks that need more than the settings know."""

from cx_pipeline.settings import loading
from cx_pipeline.settings.loading import PathLike
from cx_pipeline.settings.model import Settings


def load_settings(
    path: PathLike | None = None, *, source: PathLike | None = None, lake: PathLike | None = None
) -> Settings:
    """Read `path`, else `CX_CONFIG`, else `cx_pipeline.toml` in the working folder.

    `CX_SOURCE` and `CX_LAKE` override the file, and the arguments override those. With nothing set anywhere, the
    result is the demo's settings.
    """
    settings = loading.read_settings(path, source=source, lake=lake)
    if settings.aggregates:
        from cx_pipeline.pipeline.tables import check_tables  # it imports Polars

        check_tables(settings)
    return settings
