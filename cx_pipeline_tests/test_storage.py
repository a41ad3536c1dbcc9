import pytest

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.storage import open_store


def test_disk_and_s3_behave_alike(root):
    store = open_store(root)
    assert (list(store.files()), store.folders("none")) == ([], [])
    for key in ("a=1/x", "a=1/deep/y", "a=12/x", "b/z"):
        store.write(key, key.encode())
    assert sorted((file.key, file.size) for file in store.files("a=1")) == [("a=1/deep/y", 10), ("a=1/x", 5)]
    assert [file.key for file in store.files("a=1", starting="x")] == ["a=1/x"]
    assert (store.folders(), store.partition_values("a")) == (["a=1", "a=12", "b"], ["1", "12"])
    assert store.child("b").read("z") == b"b/z"
    store.delete(["b/z", "never/there"])
    with pytest.raises(FileVanishedError):
        store.read("b/z")


def test_a_write_that_breaks_off_leaves_nothing(root):
    def write_half():
        with store.create("folder/file") as path:
            path.write_text("half")
            raise KeyboardInterrupt

    store = open_store(root)
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(store.files()) == []


def test_a_file_replaced_after_its_listing_is_not_read(root):
    store = open_store(root)
    store.write("file", b"old")
    [listed] = store.files()
    store.write("file", b"newer")
    with pytest.raises(FileVanishedError), store.local_parquet(listed, lambda path: []):
        pass
