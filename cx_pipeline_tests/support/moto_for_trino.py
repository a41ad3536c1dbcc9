"""moto's server, with the `UnprocessedKeys` that Glue sends and Trino needs. Run it as a module."""

from moto.core.responses import ActionResult
from moto.glue.responses import GlueResponse
from moto.server import main


def batch_get_partition(self):
    request = map(self._get_param, ("DatabaseName", "TableName", "PartitionsToGet"))
    return ActionResult({"Partitions": self.glue_backend.batch_get_partition(*request), "UnprocessedKeys": []})


if __name__ == "__main__":
    GlueResponse.batch_get_partition = batch_get_partition
    main()
