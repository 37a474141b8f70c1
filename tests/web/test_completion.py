import math

from hypothesis import given
from hypothesis import strategies as st

from papagan_web.completion import TokenGrouper

HALF = math.log(0.5)


def test_the_bytes_of_a_character_are_one_token_with_their_joint_probability():
    grouper = TokenGrouper("Ku", {"<s>", "</s>"})
    groups = grouper.add("<s>", None, None)
    groups += grouper.add("Ku", HALF, {"Ku": HALF})
    groups += grouper.add("bytes:\\xc5", HALF, {"m": math.log(0.25), "bytes:\\xc5": HALF, "</s>": -3})
    groups += grouper.add("bytes:\\x9f", math.log(0.2), {})
    groups += grouper.add("</s>", HALF, {})
    assert [(group["text"], group["kind"], group["chance"], group["given"]) for group in groups] == [
        ("Ku", "text", 0.5, True),
        ("ş", "text", 0.1, False),
        ("</s>", "control", 0.5, False),
    ]
    others = [(other["text"], other["kind"]) for other in groups[1]["others"]]
    assert others == [("C5", "bytes"), ("m", "text"), ("</s>", "control")]


@given(st.binary() | st.text().map(str.encode))
def test_the_groups_spell_the_text_even_when_it_ends_inside_a_character(data):
    grouper = TokenGrouper("", set())
    groups = [group for byte in data for group in grouper.add(f"bytes:\\x{byte:02x}", HALF, {})]
    assert "".join(group["text"] for group in groups + grouper.flush()) == data.decode(errors="replace")
