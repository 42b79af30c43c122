"""Build the Chinese word and character costs: python -m training.chinese VECTOR_DIRECTORY

Word frequencies and part-of-speech tags come from jieba's dictionary. Its name tags are noisy, so a
classifier on word vectors re-estimates them, and also extends the lists of words that accompany a name.
"""

import sys
from collections import Counter
from importlib.resources import files

import numpy as np
import polars as pl
from faker.providers.address import zh_CN as zh_address
from faker.providers.person import zh_CN

from hushlake.pii.text import chinese, lexicon
from hushlake.pii.text.tokens import hash_phrases
from training import sources
from training.profiles import fit_classifier, load_vectors

TOKEN_COUNT = 60e6  # the total of jieba's frequencies
HAN_COUNT = chinese.HAN_END - chinese.FIRST_HAN
COMPOUND_FAMILY_NAMES = "欧阳 司马 诸葛 上官 司徒 慕容 皇甫 夏侯 令狐 尉迟 公孙 长孙 宇文 端木 司空 申屠"
TITLES = """先生 女士 小姐 太太 夫人 经理 总监 主任 老师 医生 医师 教授 律师 师傅 同学 阿姨 老板 博士 局长
校长 书记 处长 院长 警官 大爷 大妈 奶奶 叔叔 部长 队长 同志 将军"""
ROLES = """客户 顾客 用户 患者 病人 员工 同事 司机 学生 记者 总统 总理 主席 首相 国王 皇帝 导演 演员 歌手 作家
画家 诗人 球员 教练 选手 议员 市长 州长 发言人 董事长 总裁 创始人 妻子 丈夫 儿子 女儿 父亲 母亲 朋友 被告 原告
被告人 村民 收件人 收货人 寄件人 联系人 持卡人 申请人 负责人 作者 编辑 科学家 主持人"""
INTRODUCTIONS = "我叫 名叫 叫做 叫 姓名 名字 户名 联系 转告 感谢 我是"
PREDICATES = "说 表示 认为 指出 告诉 介绍 称 强调 摄 等人 出生 担任 出任 执导 主演 饰演 回忆 来电 反映"


def load_simplified_forms():
    lines = (files("opencc") / "dictionary" / "TSCharacters.txt").read_text("utf-8").splitlines()
    pairs = ((ord(line.split()[0]), ord(line.split()[1])) for line in lines)
    return dict(pair for pair in pairs if all(chinese.FIRST_HAN <= point < chinese.HAN_END for point in pair))


def load_words(directory, simplified_forms):
    """Return jieba's words and the vector table's, with `frequency`, `tag` and `index`, and the vectors."""
    forms, vectors = load_vectors(directory, "zh")
    path, columns = str(files("jieba") / "dict.txt"), ["word", "frequency", "tag"]
    dictionary = pl.read_csv(path, separator=" ", has_header=False, new_columns=columns, quote_char=None)

    def simplify_words(frame):
        frame = frame.filter(pl.col("word").str.contains(f"^[\u3400-\u9fff]{{1,{chinese.MAX_WORD_LENGTH}}}$"))
        simplified = pl.Series([word.translate(simplified_forms) for word in frame["word"]])
        return frame.with_columns(word=simplified).unique("word", keep="first", maintain_order=True)

    dictionary = simplify_words(dictionary.sort("frequency", descending=True, maintain_order=True))
    words = dictionary.join(simplify_words(forms), "word", "full", coalesce=True).sort("word")
    zipf_frequency = (TOKEN_COUNT * 0.02 / (pl.col("rank") + 2000)).fill_null(0)
    frequency = pl.max_horizontal(pl.col("frequency").fill_null(0), zipf_frequency)
    return words.with_columns(pl.col("tag").fill_null(""), frequency=frequency), vectors


def count_characters(characters):
    counts = np.zeros(HAN_COUNT)
    for character, count in Counter(characters).items():
        counts[ord(character) - chinese.FIRST_HAN] = count
    return counts


def find_transliterations(words):
    """Return which words consist of characters that are typical of jieba's transliterated names."""
    examples = words.filter(pl.col("tag") == "nrt", pl.col("word").str.len_chars() > 2)["word"]
    foreign, overall = (
        count_characters("".join(examples)) + 0.05,
        count_characters("".join(words["word"])) + 20,
    )
    log_ratios = np.log(foreign / foreign.sum() / (overall / overall.sum())).tolist()
    return np.array(
        [
            len(word) > 1
            and sum(log_ratios[ord(char) - chinese.FIRST_HAN] for char in word) > 1.1 * len(word)
            for word in words["word"]
        ]
    )


def classify_words(words, vectors, family_names):
    """Add `native` and `foreign` (the form of a name), `name_odds` and `is_role`."""
    word, tag = pl.col("word"), pl.col("tag")
    length, tagged = word.str.len_chars(), tag.str.starts_with("nr")
    words = words.with_columns(
        native=word.str.head(1).is_in(family_names) & length.is_between(2, 3),
        foreign=find_transliterations(words),
    )
    role_words = (ROLES + " " + TITLES).split()
    role_words += [job for job in sources.list_occupations("zh", "zh_CN", "zh") if job[-1] in "员师家长"]
    places = [*sources.list_countries(("zh",)), *zh_address.Provider.countries, *zh_address.Provider.cities]
    is_place = (tag == "ns") | word.is_in(places)
    # The form of a word is a cleaner target than its tag: two-character "names" are often common nouns.
    has_name_form = ((pl.col("native") & (length == 3)) | pl.col("foreign")) & (tagged | (tag == ""))
    known = words.filter(pl.col("index").is_not_null(), length > 1, ~(pl.col("native") & (length == 2)))
    targets = known.select(name=has_name_form & ~is_place, role=word.is_in(role_words)).to_numpy()
    scores = fit_classifier(vectors, known["index"].to_numpy(), targets.astype(np.float32), 4000)
    score, role_score = (pl.Series(column).gather(words["index"]) for column in scores.T)
    prior = pl.when(is_place).then(0.02).when(tagged).then(12).when(tag == "").then(8).otherwise(2)
    odds = (score / (1.001 - score)).fill_null(0.3) ** 1.5 * prior / (1 + pl.col("frequency") / 400)
    plausible = pl.col("native") | pl.col("foreign") | (score > 0.3).fill_null(False)
    return words.with_columns(
        name_odds=pl.when(plausible & (length > 1) & ~word.is_in(role_words)).then(odds).otherwise(0),
        is_role=word.is_in(role_words) | ((role_score > 0.02) & (tag == "n") & (length > 1)).fill_null(False),
    )


def add_name_probabilities(words, characters):
    """Weigh `name_odds` by how much likelier a word's characters are in a name than in any word."""
    counts = count_characters("".join(words["word"])) + 1
    background, costs = quantize_costs(counts / counts.sum()).tolist(), characters.tolist()

    def compute_log_ratio(word):
        first, *middle, last = indices = [ord(character) - chinese.FIRST_HAN for character in word]
        foreign = costs[first][chinese.FOREIGN_FIRST] + costs[last][chinese.FOREIGN_LAST]
        foreign += sum(costs[index][chinese.FOREIGN_MIDDLE] for index in middle)
        native = costs[first][chinese.FAMILY] + costs[last][chinese.GIVEN_LAST]
        native += sum(costs[index][chinese.GIVEN_FIRST] for index in middle)
        cost = foreign if len(word) > 3 else min(foreign, native)
        return (sum(background[index] for index in indices) - cost) / chinese.COST_SCALE

    log_ratios = [
        compute_log_ratio(word) if odds else 0.0 for word, odds in words["word", "name_odds"].rows()
    ]
    odds = words["name_odds"] * np.exp(0.8 * (np.array(log_ratios) - 3.3).clip(-3, 4))
    return words.with_columns(name_probability=odds / (1 + odds))


def quantize_costs(probabilities):
    costs = -np.log(np.maximum(probabilities, 1e-30)) * chinese.COST_SCALE
    return np.round(costs).clip(1, chinese.MAX_COST).astype(np.int32)


def build_character_table(words, family_weights, simplified_forms):
    names = words.filter(pl.col("name_odds") > 1.5)
    native = names.filter("native", ~pl.col("foreign"))["word"].to_list()
    foreign = names.filter("foreign")["word"].to_list()
    listed = [
        name.translate(simplified_forms)
        for locale in ("zh_CN", "zh_TW")
        for name in sources.load_names(locale, "first")
    ]
    given_names = [name[1:] for name in native] + [
        name for name in listed if "\u3400" <= min(name) <= max(name) <= "\u9fff"
    ] * 8
    family = count_characters(name[0] for name in native)
    family += len(native) * count_characters(Counter(family_weights)) / sum(family_weights.values())
    given_first = count_characters(name[0] for name in given_names if len(name) == 2)
    given_last = count_characters(name[-1] for name in given_names)
    positions = [count_characters("".join(name[part] for name in foreign)) for part in np.s_[:1, 1:-1, -1:]]
    first, middle, last = (counts + 0.1 * sum(positions) + 0.002 for counts in positions)
    probabilities = (
        family / family.sum(),
        *(
            counts / counts.sum()
            for counts in (given_first + 0.2 * given_last + 0.05, given_last + 0.1 * given_first + 0.05)
        ),
        first / first.sum(),
        *(counts / (middle.sum() + last.sum()) for counts in (middle, last)),
    )
    points = range(chinese.FIRST_HAN, chinese.HAN_END)
    simplified = [simplified_forms.get(point, point) - chinese.FIRST_HAN for point in points]
    return np.column_stack((simplified, *map(quantize_costs, probabilities))).astype(np.int16)


def encode_words(words):
    """Return the keys and values of the words that are frequent enough to ship."""
    word, frequency, probability = pl.col("word"), pl.col("frequency"), pl.col("name_probability")
    titles, compounds = TITLES.split(), COMPOUND_FAMILY_NAMES.split()
    flags = {
        chinese.PRECEDES_NAME: pl.col("is_role") | word.is_in(INTRODUCTIONS.split()),
        chinese.FOLLOWS_NAME: word.is_in(titles + PREDICATES.split()),
        chinese.FOLLOWS_FAMILY_NAME: word.is_in(titles),
        chinese.COMPOUND_FAMILY_NAME: word.is_in(compounds),
    }
    length = word.str.len_chars()
    titled_name = pl.col("native") & word.str.slice(1).is_in(titles)
    words = words.with_columns(
        flags=pl.sum_horizontal(condition * flag for flag, condition in flags.items()),
        # A family name's frequency mostly counts its use in names.
        frequency=pl.when((length == 1) & (pl.col("tag") == "nr")).then(frequency / 4).otherwise(frequency),
    ).filter(
        ~titled_name,
        (frequency >= 14)
        | (length == 1)
        | (pl.col("flags") > 0)
        | ((frequency >= 6) & (pl.col("tag") != ""))
        | ((length == 2) & (pl.col("tag") != "") & ~pl.col("tag").str.starts_with("nr"))
        | (pl.col("foreign") & (pl.col("tag") == "ns"))
        | ((probability > 0.7) & (pl.col("rank") < 300_000)),
    )
    shares = (words["frequency"] / TOKEN_COUNT).to_numpy()
    as_name = words["name_probability"].to_numpy()
    # Costs are rounded to half a nat, which halves the file.
    ordinary, name = (quantize_costs(shares * part) | 3 for part in (1 - as_name, as_name * (as_name > 0.03)))
    return hash_phrases(words["word"]), ordinary | name << 8 | words["flags"].to_numpy().astype(np.int32)


def main(directory):
    simplified_forms = load_simplified_forms()
    weights = zh_CN.Provider.last_names
    family_weights = {name: weight for name, weight in weights.items() if len(name) == 1}
    words = classify_words(*load_words(directory, simplified_forms), list(family_weights))
    characters = build_character_table(words, family_weights, simplified_forms)
    words = add_name_probabilities(words, characters)
    keys, values = encode_words(words)
    order = np.argsort(keys)
    np.savez_compressed(
        lexicon.DATA / "chinese.npz",
        version=lexicon.VERSION,
        characters=characters,
        key_deltas=np.diff(keys[order], prepend=np.int32(0)),
        values=values[order],
    )
    print(f"{len(keys):,} words")
    return words


if __name__ == "__main__":
    main(sys.argv[1])
