"""Presidio with its default recognisers: presidio_text.py SETS.json SPANS.json SPACY_MODEL"""

import json
import sys
import time
from pathlib import Path

from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
from presidio_analyzer.nlp_engine import NlpEngineProvider

configuration = NlpEngineProvider().nlp_configuration
configuration["models"] = [{"lang_code": "en", "model_name": sys.argv[3]}]
nlp_engine = NlpEngineProvider(nlp_configuration=configuration).create_engine()
engine = BatchAnalyzerEngine(AnalyzerEngine(nlp_engine=nlp_engine))
sets, spans = json.loads(Path(sys.argv[1]).read_bytes()), {}
start = time.process_time()
for name, texts in sets.items():
    results = engine.analyze_iterator(texts, language="en", batch_size=128)
    spans[name] = [[(one.start, one.end, one.entity_type) for one in result] for result in results]
seconds = time.process_time() - start
Path(sys.argv[2]).write_text(json.dumps(spans))
print(json.dumps({"seconds": seconds}))
