"""Times token masks on a real vocabulary: cd tests && python -m bench.grammar_masks FOLDER"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from support.grammars import grammars

PROSE = "The committee met on Tuesday and agreed, after some debate, to put the vote off. " * 5
ORDER = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "format": "uuid"},
        "placed": {"type": "string", "format": "date-time"},
        "state": {"enum": ["open", "paid", "sent"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 5000},
        "note": {"type": "string"},
    },
}
AN_ORDER = {
    "id": "3f2b8c1e-9d4a-4b7e-8c55-0a1b2c3d4e5f",
    "placed": "2024-05-17T09:30:00Z",
    "state": "paid",
    "count": 1234,
    "note": "Leave it by the back door.",
}
CASES: dict[str, tuple[Any, Any]] = {
    "any object": (None, {"orders": [AN_ORDER] * 3}),
    "records": ({"type": "array", "items": ORDER}, [AN_ORDER] * 3),
    "string": ({"type": "string"}, PROSE),
    "string, maxLength": ({"type": "string", "maxLength": 500}, PROSE),
    "string, pattern": ({"type": "string", "pattern": "^[^<>]*$"}, PROSE),
    "string, both": ({"type": "string", "pattern": "^[^<>]*$", "maxLength": 500}, PROSE),
}


def main() -> None:
    with grammars(Path(sys.argv[1])) as driver:
        print(f"{driver.tokenizer.get_vocab_size()} tokens; ms for a mask: median, mean, worst")
        for name, (schema, value) in CASES.items():
            reply = driver.feed([json.dumps(value, indent=2)], schema=schema)
            assert reply["verdicts"] == ["over"]
            times = [us / 1000 for us in reply["mask_us"]]
            figures = statistics.median(times), statistics.mean(times), max(times)
            print(f"{name:20}", *(f"{figure:6.2f}" for figure in figures))


if __name__ == "__main__":
    main()
