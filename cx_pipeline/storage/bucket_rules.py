"""The settings of a bucket that would harm a lake in it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

COLD_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}


def harmful_rules(client: "S3Client", bucket: str, prefix: str) -> Iterator[str]:
    """What the user may not read, or the server does not have, is passed over."""
    rules: list[Mapping[str, Any]] = []
    with suppress(ClientError):
        listed = client.get_bucket_lifecycle_configuration(Bucket=bucket).get("Rules", [])
        rules = [rule for rule in listed if rule["Status"] == "Enabled"]
    drops_old_versions = False
    for rule in rules:
        scope = rule.get("Filter", {}).get("And") or rule.get("Filter") or rule
        start = scope.get("Prefix", "")
        if scope.get("Tag") or scope.get("Tags") or not (prefix.startswith(start) or start.startswith(prefix)):
            continue  # a lake's files have no tags
        drops_old_versions |= "NoncurrentVersionExpiration" in rule and prefix.startswith(start)
        deletes = bool({"Days", "Date"} & rule.get("Expiration", {}).keys())
        if deletes or any(move.get("StorageClass") in COLD_CLASSES for move in rule.get("Transitions", ())):
            yield (
                f"The lifecycle rule {rule.get('ID', '')!r} of s3://{bucket} will "
                f"{'delete' if deletes else 'move to cold storage'} files of the lake, which breaks its tables. "
                "Limit the rule to another prefix, or put the lake in another bucket."
            )
    with suppress(ClientError):
        if not drops_old_versions and client.get_bucket_versioning(Bucket=bucket).get("Status") == "Enabled":
            yield (
                f"s3://{bucket} keeps versions, so files that the lake deletes stay readable and billed. "
                "Give the lake's prefix a lifecycle rule with NoncurrentVersionExpiration."
            )
