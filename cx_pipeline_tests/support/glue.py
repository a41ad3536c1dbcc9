"""Reads back what is in a Glue database on moto."""

import uuid

import boto3


class Glue:
    """A database with a new name, which does not exist yet."""

    def __init__(self, url):
        self.client = boto3.client("glue", endpoint_url=url)
        self.name = f"db_{uuid.uuid4().hex[:12]}"

    def exists(self):
        return self.name in [database["Name"] for database in self.client.get_databases()["DatabaseList"]]

    def table(self, name):
        return self.client.get_table(DatabaseName=self.name, Name=name)["Table"]

    def columns(self, name):
        return {column["Name"]: column["Type"] for column in self.table(name)["StorageDescriptor"]["Columns"]}

    def partitions(self, name):
        """The storage descriptors, by the partitions' values joined with `/`."""
        pages = self.client.get_paginator("get_partitions").paginate(DatabaseName=self.name, TableName=name)
        return {"/".join(one["Values"]): one["StorageDescriptor"] for page in pages for one in page["Partitions"]}

    def create_foreign(self, name, location):
        if not self.exists():
            self.client.create_database(DatabaseInput={"Name": self.name})
        storage = {"Location": location, "Columns": [{"Name": "theirs", "Type": "int"}]}
        self.client.create_table(DatabaseName=self.name, TableInput={"Name": name, "StorageDescriptor": storage})
