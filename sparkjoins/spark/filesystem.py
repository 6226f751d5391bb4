"""A folder on any Hadoop-compatible file system, as the driver sees it."""

from __future__ import annotations

from typing import Any

from pyspark import SparkContext

from sparkjoins.spark.internals import hadoop_configuration, is_instance, java_class


class Folder:
    """Names are relative to the folder, with "/" between their parts."""

    def __init__(self, sc: SparkContext, path: str):
        self._sc = sc
        self._path_class = java_class(sc, "org.apache.hadoop.fs.Path")
        root = self._path_class(path)
        self._system = root.getFileSystem(hadoop_configuration(sc))
        self._root = self._system.makeQualified(root)

    def _path(self, name: str) -> Any:
        return self._path_class(self._root, name) if name else self._root

    def url(self, name: str = "") -> str:
        return str(self._path(name).toString())

    @property
    def has_colon(self) -> bool:
        return ":" in self._root.toUri().getPath()

    @property
    def reading_settings(self) -> dict[str, str]:
        """Spark reads no file at all while the local file system is the one with no checksums."""
        if not is_instance(self._sc, self._system, "org.apache.hadoop.fs.RawLocalFileSystem"):
            return {}
        usual = "org.apache.hadoop.fs.LocalFileSystem"
        return {"fs.file.impl": usual, "fs.file.impl.disable.cache": "true"}

    def exists(self, name: str = "") -> bool:
        return bool(self._system.exists(self._path(name)))

    def sizes(self, name: str = "") -> dict[str, int]:
        """The bytes of each entry of a subfolder; nothing if there is no such folder."""
        entries = self._system.listStatus(self._path(name)) if self.exists(name) else []
        return {entry.getPath().getName(): entry.getLen() for entry in entries}

    def read(self, name: str) -> bytes:
        # The local file system would report an edited file as a checksum failure, and hide why.
        system = self._system
        if is_instance(self._sc, system, "org.apache.hadoop.fs.ChecksumFileSystem"):
            system = system.getRawFileSystem()
        stream = system.open(self._path(name))
        try:
            return bytes(java_class(self._sc, "org.apache.commons.io.IOUtils").toByteArray(stream))
        finally:
            stream.close()

    def write(self, name: str, data: bytes) -> None:
        stream = self._system.create(self._path(name), False)
        try:
            stream.write(bytearray(data))
        finally:
            stream.close()

    def rename(self, name: str, new_name: str) -> bool:
        """Whether it worked; it does not if `new_name` is taken."""
        if self.exists(new_name):
            return False
        return bool(self._system.rename(self._path(name), self._path(new_name)))

    def delete(self, name: str) -> None:
        self._system.delete(self._path(name), True)
