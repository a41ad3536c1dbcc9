"""One Glue database, used within the API's limits on batches and pages, with its failures put in plain words."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self

from botocore.exceptions import ClientError, NoRegionError
from msgspec.structs import replace
from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_random_exponential

from cx_pipeline.errors import CxError, SettingsError
from cx_pipeline.settings.catalog import CatalogSettings
from cx_pipeline.settings.section import S3Connection
from cx_pipeline.storage import open_store
from cx_pipeline.storage.aws import client_config, explained_aws_errors, open_session

_REFUSALS = ("InvalidInputException", "ResourceNumberLimitExceededException", "ValidationException")
_RACES = ("AlreadyExistsException", "ConcurrentModificationException", "EntityNotFoundException")

Entry = dict[str, Any]
"""A table or a partition, as the API has it."""
Values = tuple[str, ...]
"""What identifies a partition."""

_MOST_READ, _MOST_WRITTEN, _MOST_DELETED = 1000, 100, 25
_PASSING_ERRORS = {
    "ConcurrentModificationException",
    "InternalServiceException",
    "OperationTimeoutException",
    "ThrottlingException",
}
_ATTEMPTS = 6
BACK_OFF = wait_random_exponential(0.1, max=5)


class CatalogError(CxError):
    """One table cannot be registered. Others still may be."""


class TableChangedError(CatalogError):
    """Another run changed the table after it was read. The caller should read it again and retry."""


@contextmanager
def explained_glue_errors(action: str, target: str) -> Iterator[None]:
    failure = f"Cannot {action} {target}"
    with explained_aws_errors(action, target):
        try:
            yield
        except NoRegionError:
            raise SettingsError(
                f"{failure}: no region is set. Set AWS_DEFAULT_REGION, or region in [catalog]."
            ) from None
        except ClientError as error:
            code, message = (error.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
            if code in _RACES:
                raise TableChangedError(f"{failure}: something else is changing it ({code}). Run again.") from None
            if code in _REFUSALS:
                raise CatalogError(f"{failure}: Glue answered: {message}") from None
            if code == "AccessDeniedException":
                raise CatalogError(
                    f"{failure}: glue:{error.operation_name} is denied. docs/athena.md lists the IAM actions to allow."
                ) from None
            raise


class GlueDatabase:
    def __init__(self, name: str, connection: S3Connection) -> None:
        self.name = name
        with explained_glue_errors("reach", f"the Glue database {name}"):
            session = open_session(connection)
            self.client: Any = session.client("glue", endpoint_url=connection.endpoint_url, config=client_config())
        self._errors = self.client.exceptions

    @classmethod
    def beside(cls, name: str, catalog: CatalogSettings, location: str, bucket: S3Connection) -> Self:
        """In the region of the bucket at `location`, unless the settings name one."""
        connection = catalog.connection(bucket)
        if connection.region is None and bucket.endpoint_url is None:
            connection = replace(connection, region=open_store(location, bucket).region())
        return cls(name, connection)

    def table(self, name: str) -> Entry | None:
        with self._explained("read", name), suppress(self._errors.EntityNotFoundException):
            return dict(self.client.get_table(DatabaseName=self.name, Name=name)["Table"])
        return None

    def create_table(self, table: Entry) -> None:
        """Creates the database only when it is missing, so that most users need no right to."""
        with self._explained("create", table["Name"]):
            try:
                self.client.create_table(DatabaseName=self.name, TableInput=table)
            except self._errors.EntityNotFoundException:
                with suppress(self._errors.AlreadyExistsException):
                    self.client.create_database(DatabaseInput={"Name": self.name})
                self.client.create_table(DatabaseName=self.name, TableInput=table)

    def update_table(self, table: Entry) -> None:
        """Takes an edited result of `table`. Raises TableChangedError if the table has changed since."""
        writable = self.client.meta.service_model.shape_for("TableInput").members
        with self._explained("update", table["Name"]):
            self.client.update_table(
                DatabaseName=self.name,
                TableInput={key: value for key, value in table.items() if key in writable},
                SkipArchive=True,  # archived versions count against a quota of the whole account
                **{key: table[key] for key in ("VersionId",) if key in table},
            )

    def all_partitions(self, table: str) -> dict[Values, Entry]:
        with self._explained("list the partitions of", table):
            pages = self.client.get_paginator("get_partitions").paginate(DatabaseName=self.name, TableName=table)
            return {tuple(partition["Values"]): partition for page in pages for partition in page["Partitions"]}

    def partitions(self, table: str, wanted: Sequence[Values]) -> dict[Values, Entry]:
        """Those of the wanted partitions that exist."""
        found: dict[Values, Entry] = {}

        def read(batch: list[Entry]) -> list[Entry]:
            reply = self.client.batch_get_partition(DatabaseName=self.name, TableName=table, PartitionsToGet=batch)
            found.update({tuple(partition["Values"]): partition for partition in reply["Partitions"]})
            return list(reply.get("UnprocessedKeys", ()))

        self._in_batches("read", table, [{"Values": list(values)} for values in wanted], _MOST_READ, read)
        return found

    def create_partitions(self, table: str, partitions: Sequence[Entry]) -> None:
        def create(batch: list[Entry]) -> Entry:
            return dict(
                self.client.batch_create_partition(DatabaseName=self.name, TableName=table, PartitionInputList=batch)
            )

        self._write("add", table, partitions, _MOST_WRITTEN, create, harmless="AlreadyExistsException")

    def update_partitions(self, table: str, partitions: Sequence[Entry]) -> None:
        def update(batch: list[Entry]) -> Entry:
            entries = [{"PartitionValueList": entry["Values"], "PartitionInput": entry} for entry in batch]
            return dict(self.client.batch_update_partition(DatabaseName=self.name, TableName=table, Entries=entries))

        self._write("update", table, partitions, _MOST_WRITTEN, update, harmless="EntityNotFoundException")

    def delete_partitions(self, table: str, partitions: Sequence[Values]) -> None:
        def delete(batch: list[Entry]) -> Entry:
            return dict(
                self.client.batch_delete_partition(DatabaseName=self.name, TableName=table, PartitionsToDelete=batch)
            )

        keys = [{"Values": list(values)} for values in partitions]
        self._write("delete", table, keys, _MOST_DELETED, delete, harmless="EntityNotFoundException")

    def _write(
        self,
        action: str,
        table: str,
        partitions: Sequence[Entry],
        size: int,
        request: Callable[[list[Entry]], Entry],
        harmless: str,
    ) -> None:
        """A request succeeds even when its items fail. `harmless` is what a parallel run makes an item fail with."""
        refusals: list[str] = []

        def write(batch: list[Entry]) -> list[Entry]:
            again = []
            for values, code, message in _item_errors(request(batch)):
                if code in _PASSING_ERRORS:
                    again.append(values)
                elif code != harmless:
                    refusals.append(f"{'/'.join(values)}: {code} ({message})")
            return [partition for partition in batch if partition["Values"] in again]

        self._in_batches(action, table, partitions, size, write)
        if refusals:
            raise CatalogError(
                f"Glue refused to {action} {len(refusals)} of the partitions of {self.name}.{table}, "
                f"such as {refusals[0]}. Mend the cause and run again."
            )

    def _in_batches(
        self, action: str, table: str, items: Sequence[Entry], size: int, send: Callable[[list[Entry]], list[Entry]]
    ) -> None:
        """`send` returns the items to send again."""

        def attempt(pending: list[Entry]) -> bool:
            before = len(pending)
            while left := send(pending):
                pending[:] = left
                if len(left) == before:
                    return False
                before = len(left)  # a reply that is full leaves the rest unprocessed, which is no failure
            return True

        persistently = Retrying(
            retry=retry_if_result(lambda done: not done),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=BACK_OFF,
            retry_error_callback=lambda _: False,
        )
        with self._explained(f"{action} partitions of", table):
            for start in range(0, len(items), size):
                if not persistently(attempt, list(items[start : start + size])):
                    raise CatalogError(f"Glue is too busy to {action} partitions of {self.name}.{table}. Run again.")

    def _explained(self, action: str, table: str) -> AbstractContextManager[None]:
        return explained_glue_errors(action, f"the Glue table {self.name}.{table}")


def _item_errors(reply: Entry) -> Iterator[tuple[list[str], str, str]]:
    for error in reply.get("Errors", ()):
        detail = error.get("ErrorDetail", {})
        values = error.get("PartitionValues") or error.get("PartitionValueList", [])
        yield values, detail.get("ErrorCode", ""), detail.get("ErrorMessage", "")
