"""A whole log archive. Its layout is known, so its millions of files need no listing."""

from dataclasses import replace

from cx_pipeline.archive.listing import COLUMNS, Archive
from cx_pipeline.catalog.folders import archive_folders
from cx_pipeline.catalog.tables import raw_table
from cx_pipeline.crawler.applications import describe_applications
from cx_pipeline.crawler.classify import classify
from cx_pipeline.crawler.found import MANAGER, FoundTable
from cx_pipeline.crawler.listing import is_excluded
from cx_pipeline.crawler.sampling import evenly
from cx_pipeline.errors import NoArchiveError
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.crawls import CrawlSettings
from cx_pipeline.storage import Store

_HOURS_LISTED = 20
_FILES_TRIED = 5


def crawl_archive(store: Store, settings: CrawlSettings) -> FoundTable | None:
    """None if the location holds no archive. A lake's table has the same folders, and other columns."""
    try:
        archive = Archive.find(store)
    except NoArchiveError:
        return None
    folders = sorted(archive_folders(archive, HourRange()), key=lambda folder: folder.partition("/")[::-1])
    listed = archive.list_folders(evenly(folders, _HOURS_LISTED))
    files = [file for _, files in sorted(listed.items()) for file in files if not is_excluded(file, settings.exclude)]
    files = evenly([file for file in files if not file.cold], settings.sample_files)
    tried = (classify(archive.store, file, ()) for file in evenly(files, _FILES_TRIED))
    if not any(set(COLUMNS.values()) <= description.fields.keys() for description in tried):
        return None
    notes = []
    if archive.store.url != store.url and len(store.folders()) > 1:
        notes.append(f"Only the archive was crawled. Crawl the other folders of {store.url} by their own names.")
    table = replace(raw_table(settings.table_prefix + "archive", archive), manager=MANAGER)
    return FoundTable(table, folders, None, notes, describe_applications(archive.store, files, notes))
