"""The project's file readers: which files an argument means, their rows, and their documents."""

from papagan_training.common.readers.documents import Document, read_documents, source_name
from papagan_training.common.readers.hub import HubDataset
from papagan_training.common.readers.inputs import Input, describe, expand_inputs
from papagan_training.common.readers.row import BrokenRow, OnBroken, Row, column_key
from papagan_training.common.readers.rows import read_rows
from papagan_training.common.readers.streams import DOCUMENT_FORMATS, ROW_FORMATS, base_name, file_format
from papagan_training.common.readers.tables import NoHeader

__all__ = [
    "DOCUMENT_FORMATS",
    "ROW_FORMATS",
    "BrokenRow",
    "Document",
    "HubDataset",
    "Input",
    "NoHeader",
    "OnBroken",
    "Row",
    "base_name",
    "column_key",
    "describe",
    "expand_inputs",
    "file_format",
    "read_documents",
    "read_rows",
    "source_name",
]
