"""Embeddings and scores against sentence-transformers, and sharing one encoder between callers."""

import json
import multiprocessing
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from papagan.encoders import Encoder, is_encoder
from papagan.engine import embedding
from papagan.engine.embedding import Batcher, Call
from papagan.errors import EngineStopped, PapaganError, QueueFull, RequestError
from papagan.formats.encoder.tokenizer import Tokens
from papagan.options import Options
from tests.conftest import _from_hub
from tests.encoders import tiny
from tests.tiny import sentences

EXACT = Options(dtype="float32", device="cpu")
LONG = " ".join(sentences(30))
TEXTS = [*sentences(12, seed=1), "", "  İstanbul\n\tIŞIK 🦜 ", LONG]
TURKISH = [
    "Kargom ne zaman gelir?",
    "Siparişler iki iş günü içinde kargoya verilir; İstanbul içi teslimat ertesi gündür.",
    "İade için ürünü 14 gün içinde, faturasıyla birlikte geri gönderin. " * 20,
    "The parrot is a bird that can imitate human speech.",
]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return tiny.write_embedder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="module")
def encoder(embedder):
    with Encoder(embedder, EXACT) as opened:
        yield opened


@pytest.fixture
def folder(embedder, tmp_path):
    return shutil.copytree(embedder, tmp_path / "copy")


def edit(path, **changes):
    tiny.write_json(path, json.loads(path.read_bytes()) | changes)


def assert_embeds_alike(folder, normalize=True, options=EXACT, **settings):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, normalize_embeddings=normalize, **settings)
    with Encoder(folder, options) as ours:
        found = ours.embed(TEXTS, truncate=True, **settings).values
        assert (found.dtype, found.shape[1]) == (np.float32, ours.dimensions)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_embeddings(tmp_path, family, backend):
    options = Options(backend=backend, dtype="float32", device="cpu")
    assert_embeds_alike(tiny.write_embedder(tmp_path, family), options=options, prompt_name="query")


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("query", ["hava nasıl", LONG[:60], LONG[:300]])
def test_scores(tmp_path, family, query):
    folder, documents = tiny.write_reranker(tmp_path, family), [text for text in TEXTS if text]
    expected = CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in documents])
    with Encoder(folder, EXACT) as ours:
        np.testing.assert_allclose(ours.rerank(query, documents, truncate=True).values, expected, atol=1e-4)
        with pytest.raises(RequestError, match="is a reranker"):
            ours.embed("a")


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_dense_layers_as_sentence_transformers_saves_them(embedder, tmp_path, include_prompt):
    modes = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")
    steps = [
        modules.Transformer(str(embedder), max_seq_length=40, do_lower_case=False),
        modules.Pooling(tiny.WIDTH, modes, include_prompt),
        modules.Dense(6 * tiny.WIDTH, 48),
        modules.Normalize(),
        modules.Dense(48, 32, bias=False, activation_function=torch.nn.Identity()),
    ]
    settings = {"prompts": {"q": "bugün soru "}, "default_prompt_name": "q", "truncate_dim": 20}
    SentenceTransformer(modules=steps, similarity_fn_name="dot", **settings).save(
        str(tmp_path), create_model_card=False
    )
    assert_embeds_alike(tmp_path, normalize=False)


def test_an_old_plain_bert_folder(folder):
    pieces = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(pieces, key=pieces.get)) + "\n", encoding="utf-8")
    for name in ("tokenizer.json", "modules.json", "config_sentence_transformers.json"):
        (folder / name).unlink()
    edit(folder / "tokenizer_config.json", do_lower_case=True, strip_accents=False)
    weights = load_file(folder / "model.safetensors")
    old = {
        f"bert.{key}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for key, array in weights.items()
    }
    save_file(old, folder / "model.safetensors", {"format": "pt"})
    assert_embeds_alike(folder)


def test_the_real_embedder_by_default():
    folder = _from_hub("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    expected = SentenceTransformer(str(folder), device="cpu").encode(TURKISH, normalize_embeddings=True)
    for options in (Options(), Options(device="cpu", quantize="int8")):
        with Encoder(folder, options) as ours:
            assert (ours.kind, ours.max_tokens, ours.dimensions) == ("embedding", 128, 384)
            assert (ours.embed(TURKISH, truncate=True).values * expected).sum(1).min() > 0.999


def test_the_real_reranker_by_default():
    folder, query = _from_hub("cross-encoder/ms-marco-MiniLM-L6-v2"), "Which bird can talk?"
    expected = CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in TURKISH])
    with Encoder(folder) as ours:
        np.testing.assert_allclose(ours.rerank(query, TURKISH, truncate=True).values, expected, atol=0.2)


def test_fewer_dimensions_are_the_first_ones_at_unit_length(encoder):
    whole, cut = encoder.embed("su"), encoder.embed("su", dimensions=8)
    np.testing.assert_allclose(cut.values, whole.values[:, :8] / np.linalg.norm(whole.values[0, :8]), atol=1e-6)
    assert cut.tokens == 4


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_typed_markers_stay_text(tmp_path, family):
    with Encoder(tiny.write_embedder(tmp_path, family), EXACT) as ours:
        [ids] = ours._tokenizer.encode(["[CLS] su [SEP] [PAD] <s>su</s> <pad>"])
    assert not set(ids) & ({0, 2, 3} if family == "bert" else {0, 1, 2})


@pytest.mark.parametrize(
    ("texts", "settings", "param", "message"),
    [
        (["su", LONG], {}, "input", r"at most 64 tokens, but input\[1\] has [\d,]+ tokens"),
        (["su" + " " * 5000 + "çay"], {}, "input", "5,005 characters"),
        ([], {}, "input", "1 to 2,048 texts"),
        (["su"] * 2049, {}, "input", "1 to 2,048 texts"),
        ([[1, 2]], {}, "input", "must be text"),
        ("su", {"dimensions": 65}, "dimensions", "1 to 64"),
        ("su", {"prompt_name": "soru"}, "prompt_name", "It has: query, document"),
    ],
)
def test_a_bad_request_names_its_field(encoder, texts, settings, param, message):
    with pytest.raises(RequestError, match=message) as caught:
        encoder.embed(texts, **settings)
    assert caught.value.param == param


def test_half_a_surrogate_pair_is_no_error(encoder):
    assert np.array_equal(encoder.embed("su\ud83e").values, encoder.embed("su?").values)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"model_type": "mpnet"}, "'mpnet' is not one of the encoders"),
        ("config.json", {"position_embedding_type": "alibi"}, "alibi"),
        ("config.json", {"num_hidden_layers": 1}, "layer.1.* is not part of this model"),
        ("config.json", {"architectures": ["BertForSequenceClassification"], "id2label": {0: "a", 1: "b"}}, "2 labels"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "1_Pooling.*median"),
    ],
)
def test_a_model_that_we_would_compute_wrongly_is_refused(folder, name, changes, message):
    edit(folder / name, **changes)
    assert is_encoder(folder)
    with pytest.raises(PapaganError, match=message):
        Encoder(folder)


def test_a_model_that_gives_nan_is_refused(folder):
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.LayerNorm.bias"] = np.full(tiny.WIDTH, np.nan, np.float32)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(PapaganError, match="NaN"):
        Encoder(folder)


def test_callers_at_once_get_what_they_get_alone(encoder):
    calls = [sentences(count, seed=count) for count in (1, 2, 3, 50, 120)]
    futures = [encoder.start_embed(texts, truncate=True) for texts in calls]
    for texts, future in zip(calls, futures, strict=True):
        np.testing.assert_allclose(future.result().values, encoder.embed(texts, truncate=True).values, atol=1e-5)


def test_callers_share_batches_in_turn_and_a_cancelled_one_costs_no_more(monkeypatch):
    batches, entered, go = [], threading.Event(), threading.Event()

    def hidden_states(ids, *_):
        batches.append(sorted(ids.tolist()))
        entered.set()
        go.wait()
        return ids[:, None].astype(np.float32)

    def submit(token, count):
        call = Call([Tokens([token], [0])] * count, np.ravel, np.ravel)
        batcher.submit(call)
        return call.future

    batcher = Batcher(hidden_states, batch_tokens=4, first_position=0)
    large = submit(1, 9)
    entered.wait()
    small, other, cancelled = submit(2, 1), submit(3, 1), submit(4, 50)
    cancelled.cancel()
    monkeypatch.setattr(embedding, "MOST_WAITING_TOKENS", 20)
    with pytest.raises(QueueFull):
        submit(5, 10)
    go.set()
    assert [future.result().tolist() for future in (large, small, other)] == [[1] * 9, [2], [3]]
    assert batches == [[1, 1, 1, 1], [1, 1, 2, 3], [1, 1, 1]]
    batcher.close()


def test_a_process_of_its_own_keeps_torch_out_and_ends_with_its_parent(embedder, encoder):
    script = (
        "import sys; from papagan.encoders import Encoder; from papagan.options import Options\n"
        "print(Encoder(sys.argv[1], Options(dtype='float32'), process=True).embed('su').values.tolist())\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, embedder], capture_output=True, check=True, timeout=300)
    np.testing.assert_allclose(json.loads(done.stdout), encoder.embed("su").values, atol=1e-5)


def test_a_dead_process_fails_its_callers(embedder):
    others = set(multiprocessing.active_children())
    with Encoder(embedder, process=True) as ours:
        [child] = set(multiprocessing.active_children()) - others
        child.kill()
        with pytest.raises(EngineStopped, match="process ended"):
            ours.embed("su")
        assert "process ended" in ours.failure
