"""One crawl: from a location to its tables, and with a database, into Glue."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cx_pipeline.archive.listing import COLUMNS, Archive
from cx_pipeline.catalog.folders import archive_folders
from cx_pipeline.catalog.glue import GlueDatabase
from cx_pipeline.catalog.registrar import Registrar
from cx_pipeline.catalog.tables import raw_table
from cx_pipeline.crawler.applications import describe_applications
from cx_pipeline.crawler.classify import classify, custom_classifier
from cx_pipeline.crawler.found import MANAGER, FoundTable, found_table
from cx_pipeline.crawler.grouping import FileGroup, Grouper
from cx_pipeline.crawler.listing import is_excluded, list_folders
from cx_pipeline.crawler.names import LONGEST_NAME, plain_name, unique_name
from cx_pipeline.crawler.sampling import evenly
from cx_pipeline.errors import NoArchiveError, StorageError
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.crawls import CrawlSettings
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location, S3Connection
from cx_pipeline.storage import Store, StoredFile, open_store

_EXTENSIONS = re.compile(r"(?<=.)(\.[A-Za-z]\w*)+$")

_HOURS_LISTED = 20
_FILES_TRIED = 5


def run_crawl(settings: Settings, crawl: CrawlSettings, *, dry_run: bool = False) -> list[FoundTable]:
    """A table that Glue refuses has the cause in its `change`, and does not stop the others."""
    connection = crawl.s3 or settings.source_s3
    tables = _find_tables(crawl, connection)
    if crawl.glue_database:
        database = GlueDatabase.beside(crawl.glue_database, settings.catalog, crawl.location, connection)
        registrar = Registrar(database, dry_run, keep_columns=not crawl.prune, prune_partitions=crawl.prune)
        for found in tables:
            if found.is_known:
                found.change = registrar.register(found.table, found.folders)
    return tables


def _find_tables(crawl: CrawlSettings, connection: S3Connection) -> list[FoundTable]:
    custom = [custom_classifier(classifier) for classifier in crawl.classifiers]
    parent, file = _as_file(crawl.location, connection)
    if file is not None:
        return _named(crawl, parent, [FileGroup(file.key, classify(parent, file, custom), [file], is_single_file=True)])
    store = open_store(crawl.location, connection)
    if crawl.table_level is None and (archive := _crawl_archive(store, crawl)):
        return [archive]
    grouper = Grouper(lambda file: classify(store, file, custom), crawl.sample_files, crawl.table_level)
    return _named(crawl, store, grouper.groups(list_folders(store, crawl.exclude)))


def _as_file(location: Location, connection: S3Connection) -> tuple[Store, StoredFile | None]:
    """The folder above the location, and the file if the location is one."""
    folder, _, name = location.rpartition("/")
    is_bucket = location.is_s3 and location.count("/") == 2
    parent = open_store(location if is_bucket else folder or "/", connection)
    if is_bucket or not (location.is_s3 or Path(location).is_file()):
        return parent, None
    try:
        first = next(parent.files(starting=name), None)
    except StorageError:  # a policy may allow listing only below the location
        first = None
    is_file = first and first.key == name and (first.size or not location.is_s3)  # an empty object marks a folder
    return parent, first if is_file else None


def _named(crawl: CrawlSettings, store: Store, groups: Sequence[FileGroup]) -> list[FoundTable]:
    """Names each table after its folder or file. Tables whose names clash all get a hash of their path as well."""
    wanted = [_name(store, group) for group in groups]
    uses = Counter(name for name, group in zip(wanted, groups, strict=True) if group.description.is_known)
    taken = {name for name, count in uses.items() if count > 1}
    return [
        found_table(
            crawl.table_prefix + (unique_name(name, group.path, taken) if group.description.is_known else name),
            store,
            group,
        )
        for name, group in zip(wanted, groups, strict=True)
    ]


def _name(store: Store, group: FileGroup) -> str:
    name = store.url_of(group.path).rpartition("/")[2]
    return plain_name(_EXTENSIONS.sub("", name) if group.is_single_file else name)[:LONGEST_NAME]


def _crawl_archive(store: Store, settings: CrawlSettings) -> FoundTable | None:
    """Describes a log archive from a few of its hours. Its layout is known, so its millions of files need no listing.

    Returns None if the location holds no archive. A lake's table has the same folders, so the columns are checked too.
    """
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
    return FoundTable(table, folders, None, notes, *describe_applications(archive.store, files, notes))
