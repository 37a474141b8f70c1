import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from papagan.errors import PapaganError
from papagan_training.train.conversations import Skipped, read_conversations
from tests.train.common import write_rows

PAIR = [("user", "Başkent neresi?"), ("assistant", "Ankara.")]
Q, A = (text for _, text in PAIR)
TURNS = [{"role": role, "content": text} for role, text in PAIR]


def read(path, **options):
    skipped = Skipped()
    found = [[(m.role, m.content) for m in each.messages] for each, _ in read_conversations(path, skipped, **options)]
    return found, skipped


def read_records(tmp_path, *records, **options):
    write_rows(tmp_path / "rows.jsonl", records)
    return read(tmp_path / "rows.jsonl", **options)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": TURNS, "prompt": "ignored"}, PAIR),
        ({"Messages": json.dumps(TURNS)}, PAIR),
        ({"messages": [{"role": "User", "content": [{"type": "text", "text": Q}]}, TURNS[1]]}, PAIR),
        (
            {
                "conversations": [
                    {"from": "human", "value": Q},
                    {"from": "gpt", "value": A},
                    {"from": "human", "value": "?"},
                ]
            },
            PAIR,
        ),
        ({"mesajlar": [{"rol": "Kullanıcı", "içerik": Q}, {"rol": "ASİSTAN", "içerik": A}]}, PAIR),
        ({"prompt": TURNS[:1], "completion": TURNS[1:]}, PAIR),
        ({"instruction": Q, "input": "", "output": A}, PAIR),
        (
            {"instruction": "Çevir.", "input": "hi", "output": "selam"},
            [("user", "Çevir.\n\nhi"), ("assistant", "selam")],
        ),
        ({"instruction": Q, "output": A, "system": "Kısa.", "history": [[Q, A]]}, [("system", "Kısa."), *PAIR, *PAIR]),
        ({"input": Q, "output": A}, PAIR),
        ({"inputs": Q, "targets": A, "language_code": "tur", "user_id": "u"}, PAIR),
        ({"SORU": f" {Q}\n", "YANIT": A, "messages": None}, PAIR),
        ({"TALİMAT": Q, "Girdi": None, "çıktı": A}, PAIR),
        ({"question": "Kaç?", "answer": 0}, [("user", "Kaç?"), ("assistant", "0")]),
    ],
)
def test_the_forms_that_people_have(tmp_path, record, expected):
    assert read_records(tmp_path, record)[0] == [expected]


def test_cells_are_text_in_every_kind_of_table(tmp_path):
    table = [["Soru", "Cevap"], ["Namibya'nın kodu?", "NA"], ["Bond kaç?", "007"], ["İki\nsatır", "null"]]
    (tmp_path / "t.csv").write_bytes(
        'Soru;Cevap\r\nNamibya\'nın kodu?;NA\r\nBond kaç?;007\r\n"İki\r\nsatır";null\r\n'.encode("cp1254")
    )
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, [["Sık sorulanlar"], [], *table[:2]]),
        (book.create_sheet(), [["question", "ANSWER"], *table[2:]]),
    ):
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    columns = {name: cells for name, *cells in zip(*table, strict=True)}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    expected = [[("user", question), ("assistant", answer)] for question, answer in table[1:]]
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert read(tmp_path / name, encoding="cp1254")[0] == expected


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"question": Q, "answer": " "}, "the answer is empty"),
        ({"question": None, "answer": A}, "the question is empty"),
        ({"question": Q, "answer": {"text": [A]}}, "more than text"),
        ({"question": Q, "solution": A}, "no answer column among question, solution"),
        ({"messages": []}, "is empty"),
        ({"messages": "[{"}, "not valid JSON"),
        ({"messages": [Q, A]}, "no role"),
        ({"messages": TURNS[:1]}, "no answer"),
        ({"messages": TURNS[1:]}, "no question"),
        ({"messages": [TURNS[0], {"role": "judge", "content": "3"}, TURNS[1]]}, "unknown role"),
        ({"messages": [TURNS[0], TURNS[1] | {"weight": 0}]}, "weight of 0"),
        ({"messages": [TURNS[0], TURNS[1] | {"weight": -1}]}, "weight is not a number from 0"),
        ({"messages": [TURNS[0], TURNS[1] | {"tool_calls": [{"name": "a", "arguments": "{"}]}]}, "not a JSON object"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}, TURNS[1]]}, "more than text"),
        ([Q, A], "not a JSON object"),
    ],
)
def test_a_row_that_cannot_be_used_is_counted_with_its_reason(tmp_path, record, reason):
    found, skipped = read_records(tmp_path, {"messages": TURNS}, record, record)
    (line,) = skipped.lines()
    assert found == [PAIR] and line.startswith("2 left out") and reason in line and "line 2" in line


def test_two_possible_answers_need_a_choice(tmp_path):
    record = {"question": Q, "answer": "B", "response": A}
    with pytest.raises(PapaganError, match=r"line 1: the answer could be in answer or in response.*--answer-column"):
        read_records(tmp_path, record)
    assert read_records(tmp_path, record, answer_column="Response")[0] == [PAIR]
    assert read_records(tmp_path, {"Başlık": Q, "input": A}, question_column="baslik", answer_column="input")[0] == [
        PAIR
    ]


def test_a_table_with_other_column_names_says_how_to_name_them(tmp_path):
    (tmp_path / "t.csv").write_text(f"Başlık;Metin\n{Q};{A}\n", encoding="utf-8")
    with pytest.raises(PapaganError, match=r"'Başlık', 'Metin'.*--question-column"):
        read(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv", question_column="başlık", answer_column="metin")[0] == [PAIR]


def test_every_row_of_the_turkish_data_sets_loads(shared_data):
    found = {path.name.partition(".")[0]: read(path) for path in (shared_data / "tr-sft").iterdir()}
    assert {name: (len(rows), skipped.lines()) for name, (rows, skipped) in found.items()} == {
        "chatterbot-sharegpt": (93, []),
        "cooking-qa": (358, []),
        "daily-dialogues": (1000, []),
        "mkqa": (1657, []),
        "self-instruct-alpaca": (175, []),
        "thquad-alpaca": (6260, []),
    }
