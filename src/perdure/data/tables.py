"""One table in any format. A format's library is imported only when a file needs it, to keep start-up short."""

from pathlib import Path

from perdure.data.columns import Wanted
from perdure.data.files import is_table, reason
from perdure.data.rows import from_table
from perdure.data.source import Source
from perdure.errors import PerdureError
from perdure.settings.limits import MOST_TABLE_BYTES


def is_named_table(path: Path) -> bool:
    """A .txt or .json file is a table when the user names it; found in a folder, it is usually something else."""
    return is_table(path) or path.suffix.lower() in (".txt", ".tab", ".json")


def read_table(path: Path, wanted: Wanted) -> Source:
    if not is_named_table(path):
        raise PerdureError(
            f"{path} is neither a folder nor a table. A table's name ends in .csv, .tsv, .jsonl, .xlsx or .parquet: "
            "save it in one of those formats."
        )
    try:
        if path.suffix.lower() != ".parquet" and (size := path.stat().st_size) > MOST_TABLE_BYTES:
            raise PerdureError(
                f"{path} has {size:,} bytes, and the limit for a table is {MOST_TABLE_BYTES // 10**9} GB. "
                "Split it into batches, or save it as Parquet."
            )
        match path.suffix.lower():
            case ".parquet":
                from perdure.data import parquet

                return parquet.read(path, wanted)
            case ".xlsx" | ".xlsm":
                from perdure.data.excel import read
            case ".jsonl" | ".ndjson" | ".json":
                from perdure.data.jsonl import read
            case _:
                from perdure.data.delimited import read
        return from_table(path, read(path, wanted), wanted)
    except OSError as error:
        raise PerdureError(f"{path} cannot be read: {reason(error)}. Check the file and its permissions.") from error
