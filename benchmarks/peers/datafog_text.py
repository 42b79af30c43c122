"""datafog-core with its defaults: datafog_text.py SETS.json [SPANS.json]. Without SPANS it is only timed."""

import json
import sys
import time
from pathlib import Path

from datafog_core import scan

sets = json.loads(Path(sys.argv[1]).read_bytes())


def time_scan(texts):
    start = time.perf_counter()
    for text in texts:
        scan(text)
    return time.perf_counter() - start


if len(sys.argv) > 2:
    spans = {
        name: [
            [(one.codepoint_range.start, one.codepoint_range.end, one.entity_type) for one in scan(text)]
            for text in texts
        ]
        for name, texts in sets.items()
    }
    Path(sys.argv[2]).write_text(json.dumps(spans))
print(json.dumps({name: min(time_scan(texts) for _ in range(3)) for name, texts in sets.items()}))
