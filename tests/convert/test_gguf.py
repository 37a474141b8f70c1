import json
import shutil
from contextlib import closing
from dataclasses import replace

import gguf
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

import papagan
from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.folder.config import read_config
from papagan.formats.gguf import writer as gguf_writer
from papagan.formats.gguf.splitters import SPLITTERS
from papagan.formats.gguf.writer import QUANTISED_KINDS, write_gguf
from papagan.formats.importer.passage import PASSAGE
from papagan.model.config import LinearScaling, Llama3Scaling, YarnScaling
from papagan.text.messages import as_messages
from papagan.tokenizer.export import write_json_tokenizer
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings
from tests import tiny
from tests.convert import homemade
from tests.test_files import files_limited_to

llama_cpp = pytest.importorskip("llama_cpp")

TEXTS = [PASSAGE, " Merhaba  dünya\n\n\tson ", "İzmir'de 1234567 TL… 🦜 한국어", "ara <|tel|> beni"]
IDS = torch.randint(tiny.VOCAB, (64,), generator=torch.Generator().manual_seed(0))
FAMILIES = {
    "llama": replace(tiny.LLAMA, heads=8, vocab_size=544),
    "biased llama": replace(tiny.LLAMA, qkv_bias=True, out_bias=True, mlp_bias=True, tied=False),
    "llama 3": replace(tiny.LLAMA, rope_scaling=Llama3Scaling(8, 1, 4, 32)),
    "linear": replace(tiny.LLAMA, rope_scaling=LinearScaling(4)),
    "yarn": replace(tiny.LLAMA, family="qwen2", qkv_bias=True, rope_scaling=YarnScaling(4, 64, 1.25)),
    "neox, yarn": replace(tiny.NEOX, rope_scaling=YarnScaling(2, 128, 1.0)),
    "mistral": replace(tiny.LLAMA, family="mistral", head_width=32, rope_base=1e6),
    "qwen2": replace(tiny.LLAMA, family="qwen2", qkv_bias=True),
    "qwen3": replace(tiny.LLAMA, family="qwen3", qk_norm=True, head_width=32, norm_eps=1e-6),
    "neox": tiny.NEOX,
    "bare neox": replace(tiny.NEOX, tied=True, parallel_residual=False, qkv_bias=False, out_bias=False),
}


def llama_ids(path, text):
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        return model.tokenize(text.encode(), add_bos=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_our_logits_at_every_position(tmp_path, tiny_tokenizer, family):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, FAMILIES[family])
    write_gguf(folder, tmp_path / "m.gguf", "F32")
    ours = load_model(folder).requires_grad_(False)
    with closing(
        llama_cpp.Llama(str(tmp_path / "m.gguf"), logits_all=True, n_threads=1, n_threads_batch=1, verbose=False)
    ) as theirs:
        theirs.eval(IDS.tolist())
        torch.testing.assert_close(torch.tensor(theirs.scores[:64]), ours.logits(ours(IDS[None]))[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("family", ["llama", "biased llama", "llama 3", "linear", "yarn", "qwen3", "neox"])
def test_a_gguf_becomes_its_folder_again(tmp_path, tiny_tokenizer, family):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, FAMILIES[family])
    write_gguf(folder, tmp_path / "m.gguf", "F32")
    back = convert(tmp_path / "m.gguf", tmp_path / "back").out
    assert read_config(back) == read_config(folder)
    found, expected = (load_file(each / "model.safetensors") for each in (back, folder))
    assert all(torch.equal(found[key], expected[key]) for key in expected)
    found, expected = read_assets(back), read_assets(folder)
    assert found.template.prompt(as_messages(TEXTS[2])) == expected.template.prompt(as_messages(TEXTS[2]))
    assert found.defaults == expected.defaults


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("dummy_prefix", [False, True])
def test_llama_cpp_gives_sentencepieces_ids(tmp_path, as_json, dummy_prefix):
    tokenizer = tiny.write_tokenizer(tmp_path / "tokenizer", add_dummy_prefix=dummy_prefix)
    texts = TEXTS[:3] if dummy_prefix else TEXTS  # after a mask, llama.cpp repeats the prefix
    expected = read_assets(tokenizer).tokenizer.encode_batch(texts)
    if as_json:
        write_json_tokenizer(tokenizer)
        (tokenizer / "tokenizer.model").unlink()
    write_gguf(tiny.write_model(tmp_path / "model", tokenizer), tmp_path / "m.gguf")
    assert [llama_ids(tmp_path / "m.gguf", text) for text in texts] == expected


def byte_level(folder, pattern):
    tokenizer = Tokenizer(models.BPE())
    split = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*split, pre_tokenizers.ByteLevel(False, use_regex=not pattern)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, special_tokens=["<|endoftext|>"])
    tokenizer.train_from_iterator(TEXTS * 9, trainer)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}', encoding="utf-8")
    return folder


@pytest.mark.parametrize("rule", ["gpt-2", "qwen2", "llama 3", "gpt-4o", "tekken"])
def test_byte_level_vocabularies_both_ways(tmp_path, rule):
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    llama_3 = PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    known = {"gpt-2": None, "qwen2": PRETOKENIZE_REGEX, "llama 3": llama_3}
    pattern = known[rule] if rule in known else SPLITTERS[rule].patterns[0]
    tokenizer = byte_level(tmp_path / "tokenizer", pattern)
    write_gguf(tiny.write_model(tmp_path / "model", tokenizer, chat=False), tmp_path / "m.gguf")
    expected = read_assets(tokenizer).tokenizer.encode_batch(TEXTS)
    assert [llama_ids(tmp_path / "m.gguf", text) for text in TEXTS] == expected
    assert read_assets(convert(tmp_path / "m.gguf", tmp_path / "back").out).tokenizer.encode_batch(TEXTS) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: tiny.write_tokenizer(folder, model_type="unigram", hard_vocab_limit=False), "not BPE"),
        (lambda folder: byte_level(folder, r"\w+|\W"), "cuts text into words by a rule"),
    ],
)
def test_a_vocabulary_that_llama_cpp_would_get_wrong_is_refused(tmp_path, make, message):
    folder = tiny.write_model(tmp_path / "model", make(tmp_path / "tokenizer"), chat=False)
    with pytest.raises(PapaganError, match=message):
        convert(folder, tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


def test_a_normalising_tokenizer_keeps_its_ids_with_us_and_warns_of_llama_cpp(tmp_path):
    defaults = {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True, "add_dummy_prefix": True}
    folder = tiny.write_model(tmp_path / "model", tiny.write_tokenizer(tmp_path / "tokenizer", **defaults))
    report = convert(folder, tmp_path / "m.gguf")
    assert read_assets(report.out).tokenizer.encode_batch(TEXTS) == read_assets(folder).tokenizer.encode_batch(TEXTS)
    assert "llama.cpp and Ollama" in report.warnings[0]


@pytest.mark.parametrize(("as_json", "tied"), [(False, True), (True, False)])
def test_a_vocabulary_without_byte_fallback_gains_blank_rows(tmp_path, default_tokenizer, sp, as_json, tied):
    """As the published tokenizer may be. Without those rows llama.cpp would abort this process."""
    tokenizer = shutil.copytree(default_tokenizer, tmp_path / "tokenizer")
    if as_json:
        write_json_tokenizer(tokenizer)
    folder = tiny.write_model(tmp_path / "model", tokenizer, vocab_size=416, tied=tied)
    report = convert(folder, tmp_path / "m.gguf")
    assert "no byte fallback" in report.warnings[0]
    assert llama_ids(report.out, "bugün hava güzel") == sp.encode("bugün hava güzel")
    assert llama_ids(report.out, "su🦜") == [*sp.encode("su"), *(400 + byte for byte in "🦜".encode())]
    with papagan.load(report.out, threads=1) as served, papagan.load(folder) as source:
        assert served.tokenizer.vocab_size == 400
        assert served.chat_prompt(TEXTS[2]) == source.chat_prompt(TEXTS[2]) == [1, 17, *sp.encode(TEXTS[2]), 18]
        assert served.chat("su", temperature=0, max_tokens=8) == source.chat("su", temperature=0, max_tokens=8)


def test_every_type_is_written_and_runs(tmp_path, tiny_tokenizer):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, layers=1, width=256, mlp_width=288, context=32)
    sizes = {}
    for kind in ("F32", "BF16", "F16", "Q8_0", "Q4_K_M"):
        report = convert(folder, tmp_path / f"{kind}.gguf", ConvertSettings(quantize=kind))
        sizes[kind] = report.bytes
    assert sizes["F32"] > sizes["BF16"] == sizes["F16"] > sizes["Q8_0"] > sizes["Q4_K_M"]
    for kind in (kind for kind in QUANTISED_KINDS if not kind.startswith("IQ3")):  # their tables take seconds to build
        gguf_writer.quantise(tmp_path / "F16.gguf", tmp_path / "q.gguf", kind)
        assert gguf.GGUFReader(tmp_path / "q.gguf").fields["general.file_type"].contents() == getattr(
            llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}"
        )
    with pytest.raises(PapaganError, match="already quantised"):
        convert(tmp_path / "Q8_0.gguf", tmp_path / "again.gguf", ConvertSettings(quantize="Q4_0"))


def test_a_yarn_that_llama_cpp_would_run_otherwise_is_refused(tmp_path, tiny_tokenizer):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, rope_scaling=YarnScaling(4, 64, 1.1, truncate=False))
    with pytest.raises(PapaganError, match="usual beta_fast"):
        write_gguf(folder, tmp_path / "m.gguf")


def test_a_disk_that_fills_while_quantising_is_named(tmp_path, tiny_model):
    write_gguf(tiny_model, tmp_path / "m.gguf")
    with files_limited_to(50_000), pytest.raises(PapaganError, match="no room for"):
        convert(tmp_path / "m.gguf", tmp_path / "q.gguf", ConvertSettings(quantize="Q8_0"))


def test_an_odd_width_is_refused_for_quantised_types_only(tmp_path, tiny_tokenizer):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, mlp_width=172)
    with pytest.raises(PapaganError, match="width of 172"):
        convert(folder, tmp_path / "m.gguf", ConvertSettings(quantize="Q8_0"))
    assert abs(convert(folder, tmp_path / "m.gguf").perplexity.change) < 0.002


def test_a_wrong_layout_is_caught_before_the_file_is_named(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(
        gguf.GGUFWriter, "add_rope_freq_base", lambda self, _: self.add_float32("llama.rope.freq_base", 2)
    )
    with pytest.raises(PapaganError, match="differ from the source's"):
        convert(tiny_model, tmp_path / "m.gguf")
    assert not list(tmp_path.iterdir())


def test_sampling_defaults_and_end_tokens_travel(tmp_path, tiny_tokenizer):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer)
    generation = {"temperature": 0.3, "top_p": 0.9, "dry_multiplier": 0.8, "eos_token_id": [2, 5]}
    (folder / "generation_config.json").write_text(json.dumps(generation), encoding="utf-8")
    (tmp_path / "m.Modelfile").write_text("mine", encoding="utf-8")
    report = convert(folder, tmp_path / "m.gguf")
    found, expected = read_assets(report.out), read_assets(folder)
    assert (found.defaults, found.end_ids) == (expected.defaults, {2, 5})
    assert (report.modelfile, (tmp_path / "m.Modelfile").read_text(encoding="utf-8")) == (None, "mine")


def test_our_base_model_gains_no_template_from_its_name(tmp_path, tiny_tokenizer):
    write_gguf(tiny.write_model(tmp_path / "papagan", tiny_tokenizer, chat=False), tmp_path / "papagan.gguf")
    assert read_assets(tmp_path / "papagan.gguf").template is None


@pytest.fixture
def published(tmp_path, trained, sp):
    """As a short script would write it: float32, the head twice, no template, the role pieces typed as text."""
    writer = gguf.GGUFWriter(path := tmp_path / "model-f16.gguf", "llama")
    writer.add_name("Papağan 1.3B")
    sizes = {"context_length": 256, "embedding_length": 64, "block_count": 2, "feed_forward_length": 96}
    for key, value in (sizes | {"attention.head_count": 4, "attention.head_count_kv": 2}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1000)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([sp.id_to_piece(i) for i in range(400)])
    writer.add_token_scores([sp.get_score(i) for i in range(400)])
    writer.add_token_types([2, 3, 3] + [1] * 397)
    rules = [("tok_embeddings", "token_embd"), ("^norm", "output_norm"), ("layers", "blk"), ("attention_", "attn_")]
    rules += [("attention.wo", "attn_output"), ("attention.w", "attn_"), ("feed_forward.w1", "ffn_gate")]
    rules += [("feed_forward.w2", "ffn_down"), ("feed_forward.w3", "ffn_up")]
    state = homemade.renamed(trained.state_dict(), *rules) | {"output.weight": trained.tok_embeddings.weight}
    for name, tensor in state.items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("to", [None, "small.gguf", "folder"])
def test_a_gguf_like_the_published_one_chats_with_ids_17_and_18(tmp_path, published, sp, to):
    if to:
        published = convert(published, tmp_path / to, ConvertSettings(quantize="Q8_0" if "." in to else None)).out
    with papagan.load(published, threads=1) as model:
        odd = "a\n🦜  ½ <asistan"
        assert model.chat_prompt(odd) == [1, 17, *sp.encode(odd), 18]
        assert model.chat("Türkiye'nin başkenti neresi?", temperature=0) == "Ülkenin başkenti Ankara."
