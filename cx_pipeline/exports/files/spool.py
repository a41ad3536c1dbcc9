"""Where files lie while they are written."""

from abc import ABC, abstractmethod
from pathlib import Path


class Spool(ABC):
    """Names local files, and takes them over when they are whole."""

    @abstractmethod
    def new_file(self, partition: str) -> Path: ...

    @abstractmethod
    def new_rejects_file(self) -> Path: ...

    @abstractmethod
    def finished(self, path: Path) -> None: ...
