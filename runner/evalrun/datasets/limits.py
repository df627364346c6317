"""Limits far above real use, which end a damaged or hostile file early. See docs/reference/datasets.md."""

from evalrun.core.errors import InvalidInput
from evalrun.core.values import MOST_NESTING

MIB = 2**20
ROW_SIZE = 32 * MIB
NESTING = MOST_NESTING
JSON_DOCUMENT_SIZE = 512 * MIB
UNPACKED_SIZE = 8192 * MIB
UNPACKED_SIZE_AT_ANY_RATIO = 256 * MIB
UNPACKED_RATIO = 200


def row_too_large(place: str) -> InvalidInput:
    return InvalidInput(
        f"{place}: the row is larger than the limit of {ROW_SIZE // MIB} MiB. Shorten it or split it."
    )


def check_unpacked_size(name: str, packed: int, unpacked: int) -> None:
    limit = min(UNPACKED_SIZE, max(UNPACKED_SIZE_AT_ANY_RATIO, packed * UNPACKED_RATIO))
    if unpacked > limit:
        raise InvalidInput(
            f"{name} unpacks to more than {limit // MIB} MiB, the limit for a packed file of its size. "
            "Split it into several files, or store it as unpacked JSONL."
        )
