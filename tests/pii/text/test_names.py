import base64
import random

import polars as pl
import pytest
from faker.providers.address.en import Provider

from benchmarks.pii_text_data import load_language_sets
from benchmarks.pii_text_scores import compute_precision, compute_recall, count_characters, find_by_row
from hushlake.pii.text import find, lexicon
from tests.pii.text.marked import assert_findings
from training.splits import load_splits

FOUND = [
    "I promised ⟦PERSON Odalys Brennecke⟧ a refund, and ⟦PERSON Brennecke⟧ accepted.",
    "spoke with ⟦PERSON maria gonzalez⟧ about her refund",
    "BENEFICIARY: ⟦PERSON ZOË MÜLLER-LÜDENSCHEIDT⟧",
    "Dear Mr. ⟦PERSON van der Merwe⟧,",
    "Клиент ⟦PERSON Иван Петров⟧ позвонил вчера.",
    "⟦PERSON 田中太郎⟧様",
    '{"firstName":"⟦PERSON Ngozi⟧","lastName":"⟦PERSON Adichie⟧","status":"Active"}',
    r'{"name": "⟦PERSON Jos\u00e9 Garc\u00eda⟧"}',
    "/find?name=⟦PERSON Jos%C3%A9%20Garc%C3%ADa⟧&page=1",
    "INSERT INTO t VALUES (1, '⟦PERSON Ann Lee⟧', '⟦ADDRESS 12 High Street⟧', 'Open');",
    "lives at ⟦ADDRESS Hauptstraße 5, 10115 Berlin⟧ now",
    "Send it to ⟦ADDRESS 5 rue de Rivoli, 75001 Paris⟧ please",
    "Address: ⟦ADDRESS Flat 2, 9 Albion Road\nLeeds LS1 4AP⟧",
    "ship to ⟦ADDRESS 123 main st springfield il 62704⟧",
    "The statement of ⟦PERSON R.T.⟧ was read out.",
    "Gestern hat ⟦PERSON Hans Obermaier⟧ die Kündigung an die Verwaltung geschickt.",
    "Vi har sendt hans faktura til ⟦PERSON Solveig Brekke⟧ i dag.",
    "O pedido foi feito por ⟦PERSON Marcelo Antunes da Rocha⟧ na semana passada.",
    "这本书的作者是⟦PERSON 理查德·汤普森⟧，译者是⟦PERSON 郭建华⟧。",
    "請通知⟦PERSON 黃淑芬⟧明天開會",
]
STAYS = [
    *(
        "Gutmann-Upton",
        "Reagan Airport",
        "Jordan",
        "Chad",
        "Diners Club",
        "smith-jones.com",
        "Completed",
        "Euro",
    ),
    "Requires XMLSec and GSettings",
    "Please mark the ticket as read. Hope this helps.",
    "We flew from Kennedy International Airport and paid with Visa.",
    "Parse the JSON in Perl, then restart Kafka.",
    "INFO c.a.OrderService - Connection pool started in 35 ms",
    "agent: Wonderful! Will you confirm the size?\ncustomer: Alright, medium.",
    "Your tier moves from Silver to Platinum next month.",
    "Experience with Terraform, Svelte, Haskell and Pandas",
    "pursuant to Rule 39 the Chamber adjourned the hearing",
    "Die Mehrheit der Einwohner arbeitet seit Jahrzehnten im Bergbau.",
    "Hohe Mieten belasten viele Haushalte.",
    "La ecografía mostró una masa de 3 cm en el riñón izquierdo.",
    "请先运行 make install，然后在 2 分钟内重启 nginx 服务。",
    "設定ファイルを変更してから nginx を 2 回再起動してください。",
]


@pytest.mark.parametrize("marked", FOUND + STAYS, ids=lambda marked: marked[:40])
def test_findings_are_exactly_those_marked(marked):
    assert_findings(marked)


def test_lone_lower_case_words_are_not_names():
    words = ["north", "west", "brown", "white", "young", "king", "silver", "long", "field", "summer", "price"]
    assert not any(find_by_row(words))


def test_random_base64_rarely_has_a_finding():
    rng = random.Random(1)
    values = [base64.b64encode(rng.randbytes(rng.randint(12, 60))).decode() for _ in range(3000)]
    assert sum(map(bool, find_by_row(values))) <= 0.002 * len(values)


def measure_accuracy(documents):
    """Return precision and recall by character, as the benchmark defines them."""
    counts = count_characters(documents, find_by_row([document["text"] for document in documents]))
    return compute_precision(counts), compute_recall(counts)


@pytest.mark.parametrize(
    ("stem", "min_precision", "min_recall"),
    [
        ("tab_train", 0.95, 0.96),
        ("abcd_train", 0.81, 0.99),
        ("restaurants8k_train", 0.83, 0.98),
        ("broad_twitter", 0.78, 0.87),
        ("wnut17_train", 0.83, 0.71),
        ("wikigold", 0.94, 0.92),
        ("meddocan_train", 0.94, 0.97),
    ],
)
def test_accuracy_on_held_out_corpus(public_data, stem, min_precision, min_recall):
    precision, recall = measure_accuracy(load_splits(public_data / "text", stem)[1])
    assert precision >= min_precision
    assert recall >= min_recall


@pytest.mark.parametrize("language", ["Chinese", "German", "Norwegian", "Portuguese"])
def test_accuracy_on_model_labelled_sentences(language):
    assert min(measure_accuracy(load_language_sets()[language])) >= 0.8


def test_most_track_titles_are_not_masked(public_data):
    titles = pl.read_csv(public_data / "tables/chinook_track.csv", infer_schema=False)["Name"]
    assert find(titles)["row"].n_unique() / len(titles) < 0.13  # some titles are names


def test_no_country_is_a_finding():
    assert find([*Provider.countries, "We met with Sierra Leone and Costa Rica"]).is_empty()


def test_look_up_ignores_case_and_accents():
    known = lexicon.look_up(pl.Series(["JOSÉ", "muller", "table", "New York", "france", "qzxv", "", None]))
    assert (
        known["first"][0]
        and known["last"][1]
        and known["word"][2]
        and known["place"][3]
        and known["country"][4]
    )
    assert not known["first"][2]
    assert not known[5:].to_numpy().any()
