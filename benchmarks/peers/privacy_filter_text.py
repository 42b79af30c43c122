"""openai/privacy-filter in the Transformers pipeline: privacy_filter_text.py SETS.json SPANS.json"""

import json
import sys
import time
from pathlib import Path

from transformers import pipeline

classifier = pipeline(
    "token-classification", "openai/privacy-filter", aggregation_strategy="simple", dtype="float32"
)
sets, spans = json.loads(Path(sys.argv[1]).read_bytes()), {}
start = time.process_time()
for name, texts in sets.items():
    spans[name] = [
        [(span["start"], span["end"], span["entity_group"]) for span in classifier(text)] for text in texts
    ]
seconds = time.process_time() - start
Path(sys.argv[2]).write_text(json.dumps(spans))
print(json.dumps({"seconds": seconds}))
