"""A GGUF's header, against the `gguf` package's reader."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter, quantize
from hypothesis import given
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan.formats.gguf.header import read_header


def write(path, **options):
    writer = GGUFWriter(path, "llama", **options)
    if not options:
        writer.add_custom_alignment(64)
    for kind in set(GGUFValueType) - {GGUFValueType.STRING, GGUFValueType.ARRAY}:
        writer.add_key_value(f"one.{kind.name}", 1, kind)
    writer.add_token_list(["ışık", "", "🦜", "a b"])
    writer.add_token_scores([0.5, -1.0, 0.0, 3.25])
    values = np.arange(192, dtype=np.float32).reshape(3, 64)
    writer.add_tensor("norm", values[0, :5])
    writer.add_tensor("half", values.astype(np.float16))
    writer.add_tensor("packed", quantize(values, GGMLQuantizationType.Q4_0), raw_dtype=GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write(tmp_path_factory.mktemp("header") / "m.gguf")


def test_it_reads_what_the_gguf_package_reads(whole):
    header, reader = read_header(whole), GGUFReader(whole)
    assert header.metadata == {key: f.contents() for key, f in reader.fields.items() if not key.startswith("GGUF.")}
    assert {name: (t.type, t.shape, t.offset, t.nbytes) for name, t in header.tensors.items()} == {
        t.name: (t.tensor_type, tuple(t.shape[::-1]), t.data_offset, t.n_bytes) for t in reader.tensors
    }
    assert header.split_paths() == [whole]


def test_the_parts_of_a_split_model_are_found(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=2)
    parts = sorted(tmp_path.iterdir())
    assert read_header(parts[1]).split_paths() == parts
    assert [name for part in parts for name in read_header(part).tensors] == ["norm", "half", "packed"]


def test_a_file_cut_anywhere_is_refused(whole, tmp_path):
    last = read_header(whole).tensors["packed"]
    for size in range(0, last.offset + last.nbytes, 7):
        (tmp_path / "cut.gguf").write_bytes(whole.read_bytes()[:size])
        with pytest.raises(PapaganError, match="cut off" if size else "not a GGUF"):
            read_header(tmp_path / "cut.gguf")


@given(place=st.integers(0, 700), damage=st.binary(min_size=1, max_size=8))
def test_damage_gives_a_named_error_or_tensors_inside_the_file(whole, place, damage):
    data = bytearray(whole.read_bytes())
    data[place : place + len(damage)] = damage
    path = whole.with_name("damaged.gguf")
    path.write_bytes(data)
    try:
        assert all(tensor.offset + tensor.nbytes <= len(data) for tensor in read_header(path).tensors.values())
    except PapaganError as error:
        assert "damaged.gguf" in str(error)
