"""The base of the enums that appear in JSON, labels and text."""

from enum import Enum


class Word(str, Enum):
    """An enum that prints as its value, on every version of Python."""

    def __str__(self) -> str:
        return str(self.value)
