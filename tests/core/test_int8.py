"""--quantize int8, against float32 products and against transformers."""

import pytest
import torch
import transformers
from torch import nn

import papagan
from papagan.backends.torch import int8
from papagan.backends.torch.calibration import Watched
from papagan.backends.torch.projection import Projection, has_fbgemm
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.sampling import Sampling

pytestmark = [
    pytest.mark.skipif(not has_fbgemm(), reason="needs an x86 processor with AVX2"),
    pytest.mark.filterwarnings("ignore:.*quantized tensor creation functions"),
]
KINDS = [int8.FbgemmInt8, int8.OneDnnInt8]


def error(got, expected):
    """Of the worst row, as a share of that row."""
    return float(((got - expected).norm(dim=1) / expected.norm(dim=1)).max())


def converted(kind, sample, *parts):
    watched = Watched(*parts)
    watched(sample)
    return kind(watched, watched.usual)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [256, 96, 43])
@pytest.mark.parametrize("norm", [None, nn.RMSNorm, nn.LayerNorm])
@torch.inference_mode()
def test_products_stay_close_despite_large_channels(kind, width, norm):
    torch.manual_seed(width)
    sizes, centre = torch.ones(width), torch.zeros(width)
    sizes[3], centre[20] = 60, 200
    x = torch.randn(200, width) * sizes + centre
    weight = torch.randn(300, width) / sizes
    weight[:, 20] /= 200  # as in a trained model, the large channels do not drown the others
    if norm is not None:
        norm = norm(width, eps=1e-5)
        norm.weight.uniform_(0.5, 2)
    parts = (weight, 0.01 * torch.randn(300), norm)
    exact, narrow = Projection(*parts), converted(kind, x[:100], *parts)
    for rows in (x[100:101], x[100:103], x[100:]):
        assert 0 < error(narrow(rows), exact(rows)) < 0.04


@pytest.mark.parametrize("kind", KINDS)
@torch.inference_mode()
def test_the_largest_products_do_not_overflow_and_rows_keep_to_themselves(kind):
    # After mixing, every weight and every activation of the first row is at its top value.
    x = torch.zeros(4, 128)
    x[:, ::64] = torch.tensor([1e4, 1e-4, 0, torch.nan])[:, None]
    weight = x[:1].repeat(16, 1) / 1e4
    usual = int8.Inputs(torch.zeros(128), weight[0].clone())
    narrow = kind(Projection(weight), usual)
    got, expected = narrow(x), x @ weight.T
    assert error(got[:2], expected[:2]) < 0.01
    assert error(narrow(x[:1]), expected[:1]) < 0.01
    assert got[2].abs().max() < 1e-6
    assert got[3].isnan().all()
    assert narrow(x[3:]).isnan().all()


@pytest.mark.parametrize("name", ["smollm", "pythia"])
@torch.no_grad()
def test_a_real_model_predicts_as_transformers_does(name, request):
    folder = request.getfixturevalue(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with papagan.load(folder, device="cpu", quantize="int8") as model:
        assert (model.info.dtype, model.info.kernels[:4]) == ("int8", "int8")
        assert model.info.weight_bytes <= model.info.parameters
        ids = model.text_prompt("Parrots live in warm forests, where they eat fruit and seeds. Some of them can")
        (result,) = model.run([Request(ids, Sampling(seed=1), 48, ignore_eos=True, score_from=1, logprobs=0)])
    whole = torch.tensor(ids + result.tokens)
    expected = theirs(whole[None]).logits[0, :-1].log_softmax(-1).gather(1, whole[1:, None])[:, 0]
    got = torch.tensor([score.logprob for score in result.prompt_scores + result.scores])
    assert (got - expected).abs().mean() < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [({"quantize": "int4"}, "takes int8"), ({"quantize": "int8", "dtype": "float32", "device": "cpu"}, "Give one")],
)
def test_options_that_cannot_hold_are_refused(tiny_model, options, message):
    with pytest.raises(PapaganError, match=message):
        papagan.load(tiny_model, **options)
