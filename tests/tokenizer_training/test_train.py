import json
import random
import re
import tracemalloc
import unicodedata

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from papagan.errors import PapaganError
from papagan.text.messages import Message
from papagan.text.templates import PapaganTemplate
from papagan.tokenizer import load_tokenizer
from papagan_training.tokenizer.cli import app
from papagan_training.tokenizer.sample import PASSAGE, passages, take_sample
from papagan_training.tokenizer.styles import morphemes
from papagan_training.tokenizer.train import TokenizerSettings, train_tokenizer
from tests import tiny

NOUNS = ["학교", "사람", "한국", "친구", "도서관", "선생님"]
PARTICLES = ["에서", "에게", "까지", "부터"]
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="▁") | st.sampled_from(" \n\r\tışİ"))


def korean(count):
    rng = random.Random(0)
    return [f"{rng.choice(NOUNS)}{rng.choice(PARTICLES)} {rng.choice(NOUNS)}까지 갔다. <|tel|>" for _ in range(count)]


def write_rows(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    return str(path)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Its last word is only at the end of one very long line."""
    long_line = " ".join(tiny.sentences(300, seed=1)) + " zümrüdüanka" * 300
    return write_rows(tmp_path_factory.mktemp("text") / "news.jsonl", ["\n\n".join(tiny.sentences(300)), long_line])


@pytest.fixture(scope="module")
def folders(tmp_path_factory, corpus):
    root = tmp_path_factory.mktemp("tokenizers")
    run("train", corpus, "--vocab-size", 480, "--out", root / "papagan")
    text = write_rows(root / "ko.jsonl", korean(300))
    run("train", text, "--style", "polyglot", "--vocab-size", 5000, "--allow-smaller", "--out", root / "polyglot")
    return {style: root / style for style in ("papagan", "polyglot")}


@pytest.mark.parametrize("style", ["papagan", "polyglot"])
def test_any_text_comes_back_and_never_becomes_a_marker(folders, style):
    tokenizer = load_tokenizer(folders[style])

    @given(ANY_TEXT, st.sampled_from(["", *tokenizer.control]))
    def check(text, marker):
        ids = tokenizer.encode(marker + text)
        assert tokenizer.decode(ids) == unicodedata.normalize("NFC", marker + text)
        assert not set(ids) & set(range(19))

    check()


@pytest.mark.parametrize("style", ["papagan", "polyglot"])
def test_both_styles_take_papagans_template_and_load_in_transformers(folders, style):
    transformers = pytest.importorskip("transformers")
    tokenizer = load_tokenizer(folders[style])
    question = "Numaram <|tel|>'dir.\n\n  학교에서 🦜"
    template = PapaganTemplate(tokenizer)
    ids = template.prompt([Message("user", question)])
    assert ids == [1, 17, *tokenizer.encode(question), 18]
    assert tokenizer.pieces[17:19] == ["<|user|>", "<|assistant|>"]
    assert tokenizer.added["<|tel|>"] in ids and tokenizer.eos_id == 2
    theirs = transformers.AutoTokenizer.from_pretrained(folders[style])
    chat = [{"role": "user", "content": question}]
    assert theirs.apply_chat_template(chat, chat_template=template.source, add_generation_prompt=True).input_ids == ids
    assert theirs.encode(question) == tokenizer.encode_prompt(question)


@pytest.mark.parametrize("style", ["papagan", "polyglot"])
def test_llama_cpp_gives_the_same_ids(folders, style, tmp_path):
    llama_cpp = pytest.importorskip("llama_cpp")
    from papagan.formats.gguf.writer import write_gguf

    tokenizer = load_tokenizer(folders[style])
    write_gguf(
        tiny.write_model(tmp_path / "model", folders[style], vocab_size=tokenizer.vocab_size), tmp_path / "m.gguf"
    )
    theirs = llama_cpp.Llama(str(tmp_path / "m.gguf"), vocab_only=True, verbose=False)
    for text in [
        "Bugün hava güzel.\n\nİzmir’de  1923…\t<|tel|>'den 🦜 ",
        " 학교에서 갔다.\r\n   </s>",
        *tiny.sentences(20),
    ]:
        assert theirs.tokenize(text.encode()) == tokenizer.encode_prompt(text)


def test_the_two_files_agree_and_long_lines_are_learned_from(folders):
    model = sentencepiece.SentencePieceProcessor(str(folders["papagan"] / "tokenizer.model"))
    converted = tokenizers.Tokenizer.from_file(str(folders["papagan"] / "tokenizer.json"))
    assert model.vocab_size() == converted.get_vocab_size() == 480
    for piece in (" zümrüdüanka", "<|tel|>", "<|rrn|>", "<|acc|>", "<|email|>", "Ğ"):
        assert len(model.encode(piece)) == 1

    @given(ANY_TEXT)
    def check(text):
        assert converted.encode(text).ids == model.encode(text, add_bos=True)

    check()


def test_polyglot_pieces_stay_inside_morphemes_and_the_masks_come_last(folders):
    tokenizer = load_tokenizer(folders["polyglot"])
    assert [tokenizer.decode([token]) for token in tokenizer.encode("학교에서 친구까지")] == [
        "학교",
        "에서",
        " 친구",
        "까지",
    ]
    assert tokenizer.pieces[-3:] == ["<|acc|>", "<|tel|>", "<|rrn|>"]
    text = "  학교에서\n\n갔다.\0 İzmir'de\u3000🦜 "
    assert "".join(next(morphemes([text]))) == text


def test_sizes_that_the_text_cannot_give_are_named_and_leave_nothing(corpus, tmp_path):
    with pytest.raises(PapaganError, match=r"yield only [\d,]+ pieces, not 32,000") as error:
        train_tokenizer(TokenizerSettings(inputs=[corpus]), tmp_path / "out")
    with pytest.raises(PapaganError, match="300 is too small"):
        train_tokenizer(TokenizerSettings(inputs=[corpus], vocab_size=300), tmp_path / "out")
    with pytest.raises(PapaganError, match="weight for laws, but the sources are: news"):
        run("train", corpus, "--weight", "laws=0", "--out", tmp_path / "out")
    with pytest.raises(PapaganError, match="--style cannot be bert"):
        run("train", corpus, "--style", "bert", "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())
    report = train_tokenizer(TokenizerSettings(inputs=[corpus], allow_smaller=True), tmp_path / "out")
    assert f"only {report['vocab_size']:,} " in str(error.value)


def test_a_rerun_keeps_the_folder_and_other_work_is_refused(corpus, folders):
    before = (folders["papagan"] / "tokenizer.model").stat().st_mtime_ns
    assert "480 pieces" in run("train", corpus, "--vocab-size", 480, "--out", folders["papagan"])
    with pytest.raises(PapaganError, match="already exists"):
        run("train", corpus, "--vocab-size", 481, "--out", folders["papagan"])
    assert (folders["papagan"] / "tokenizer.model").stat().st_mtime_ns == before


@given(st.text("ab \n", max_size=20), st.integers(0, 1000))
def test_passages_lose_nothing(unit, times):
    cut = list(passages(unit * times))
    assert "".join(cut) == unit * times and max(map(len, cut)) <= PASSAGE


def test_the_sample_is_even_weighted_and_bounded():
    texts = ((source, f"{n:500}") for source in ("first", "light", "last") for n in range(10_000))
    tracemalloc.start()
    sample = take_sample(texts, 500_000, {"light": 0.5}, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_500_000 < sample.read.total() / 5
    assert sample.used == pytest.approx({"first": 200_000, "light": 100_000, "last": 200_000}, rel=0.15)


def test_compare_counts_as_each_library_does(folders, tmp_path, monkeypatch):
    import tiktoken

    by_bytes = tiktoken.Encoding(
        "bytes", pat_str=r"(?s).+", mergeable_ranks={bytes([n]): n for n in range(256)}, special_tokens={"<end>": 256}
    )
    monkeypatch.setattr(tiktoken, "get_encoding", {"cl100k_base": by_bytes}.get)
    words = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "bir": 1}, unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.save(str(tmp_path / "wordpiece.json"))
    text, model = "bir ışık <end>", folders["papagan"] / "tokenizer.model"
    names = ["-t", "cl100k", "-t", tmp_path / "wordpiece.json", "-t", model, "-t", model.parent]
    rows = json.loads(run("compare", write_rows(tmp_path / "a.jsonl", [text]), *names, "--json"))
    pieces = len(sentencepiece.SentencePieceProcessor(str(model)).encode(text))
    assert [(row["tokens"], row["unknown_tokens"]) for row in rows] == [(17, 0), (3, 2), (pieces, 0), (pieces, 0)]
    assert (rows[0]["characters_per_token"], rows[0]["tokens_per_word"]) == (14 / 17, 17 / 3)
    assert re.search(r"all +cl100k +257 +17 +0 +0\.82 +5\.67", run("compare", "--text", text, "-t", "cl100k"))
    with pytest.raises(PapaganError, match="no tokenizer at cl10k"):
        run("compare", "--text", text, "-t", "cl10k")
