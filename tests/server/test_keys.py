"""Several keys: their file, their limits, and what they must not learn of each other."""

import logging
import signal

import openai
import pytest

from papagan.engine.pages import PAGE
from papagan.errors import PapaganError
from papagan_server.keys import Grant, Keys
from papagan_server.settings import Settings
from tests import tiny
from tests.server.harness import CHAT, HELLO, MESSAGES, error_of, serving, wait_for

FILE = """# who may call
site = "anahtar-1"

[bot]
key = "anahtar-2"
concurrent_requests = 1

[batch]
key = "anahtar-3"
tokens_per_minute = 60
"""


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def keyed(model, tmp_path):
    (tmp_path / "keys.toml").write_text(FILE, encoding="utf-8")
    with serving(model, api_keys=("a", "b"), keys_file=tmp_path / "keys.toml") as api:
        api.headers.update(bearer("a"))
        yield api


def test_every_key_works_and_only_names_are_recorded(keyed, caplog):
    caplog.set_level(logging.INFO, "papagan_server")
    for key in ("a", "b", "anahtar-1"):
        keyed.sdk(key).responses.create(input="su", max_output_tokens=3, extra_body={"ignore_eos": True})
    error_of(keyed.post(CHAT, json={}, headers=bearer("anahtar-9")), 401)
    wait_for(lambda: " 401 " in caplog.text)
    for name in ("key-1", "key-2", "site"):
        assert f"key {name}" in caplog.text
        assert keyed.metric("key_tokens_total", key=name, model="tiny", kind="generated") == 3
    assert "anahtar" not in caplog.text + keyed.get("/metrics").text


def test_a_reload_adds_and_revokes_and_a_broken_file_changes_nothing(keyed, tmp_path, caplog):
    caplog.set_level(logging.INFO, "papagan_server")

    def statuses_after(text, logged):
        (tmp_path / "keys.toml").write_text(text, encoding="utf-8")
        keyed.server.handle_reload(signal.SIGHUP, None)
        wait_for(lambda: logged in caplog.text)
        return [keyed.get("/v1/models", headers=bearer(key)).status_code for key in ("anahtar-1", "yeni", "a", "-")]

    assert statuses_after("site = anahtar-9", "stay as they were") == [200, 401, 200, 401]
    assert statuses_after('site = "yeni"', "3 in use") == [401, 200, 200, 401]
    assert statuses_after("", "2 in use") == [401, 401, 200, 401]
    assert "anahtar" not in caplog.text


def test_a_file_from_a_windows_editor_reads_the_same(tmp_path):
    (tmp_path / "keys").write_bytes(FILE.replace("\n", "\r\n").replace("key =", "Key =").encode("utf-8-sig"))
    assert Keys(Settings(keys_file=tmp_path / "keys")).find("anahtar-2").grant == Grant("bot", concurrent_requests=1)


@pytest.mark.parametrize(
    ("text", "more", "cause"),
    [
        ("", {}, "holds no key"),
        ("gizli", {}, "is not TOML"),
        ('a = ""', {}, "needs a key"),
        ('a = "gizli"\nb = "gizli"', {}, "are the same"),
        ('a = {key = "gizli", tpm = 5}', {}, "takes only"),
        ('a = {key = "gizli", tokens_per_minute = 0}', {}, "above 0"),
        ('a = "gizliş"', {}, "ASCII"),
        ('a = "gizli"', {"demo_password": "gizli"}, "would open the API"),
        ("", {"demo_password": "gizli", "keys_file": None}, "leave the API open"),
    ],
)
def test_keys_that_would_not_protect_are_refused_without_being_shown(tmp_path, text, more, cause):
    (tmp_path / "keys").write_text(text, encoding="utf-8")
    with pytest.raises(PapaganError, match=cause) as caught:
        Keys(Settings(**{"keys_file": tmp_path / "keys"} | more))
    assert "gizli" not in str(caught.value).replace(str(tmp_path), "")


def test_the_demos_password_is_no_key_and_with_one_no_key_opens_the_demo():
    assert Keys(Settings(api_keys=("a", "b"))).passwords() == ["a", "b"]
    keys = Keys(Settings(api_keys=("a", "b"), demo_password="c"))
    assert (keys.passwords(), keys.find("c")) == (["c"], None)


def test_a_key_with_a_request_running_waits_while_others_do_not(keyed, backend):
    backend.delay = 0.02
    ask = {"messages": HELLO, "max_tokens": 1}
    endless = {"messages": HELLO, "ignore_eos": True, "stream": True}
    with keyed.stream("POST", CHAT, json=endless, headers=bearer("anahtar-2")) as running:
        assert running.headers["x-ratelimit-remaining-requests"] == "0"
        refused = keyed.post(MESSAGES, json=ask, headers=bearer("anahtar-2"))
        assert error_of(refused, 429)["type"] == "rate_limit_error"
        assert (refused.headers["x-ratelimit-limit-requests"], refused.headers["retry-after"]) == ("1", "1")
        assert "x-ratelimit-limit-requests" not in keyed.post(CHAT, json=ask).raise_for_status().headers
    wait_for(keyed.idle)
    for _ in range(3):
        keyed.post(CHAT, json=ask, headers=bearer("anahtar-2")).raise_for_status()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK's, for text completions
def test_a_key_that_overdraws_its_tokens_waits_for_as_long_as_they_take(keyed):
    create = keyed.sdk("anahtar-3").completions.with_raw_response.create
    with pytest.raises(openai.RateLimitError, match="The request has 61 tokens"):
        create(model="papagan", prompt=[300] * 61)
    headers = create(model="papagan", prompt=[300] * 10, max_tokens=150, extra_body={"ignore_eos": True}).headers
    assert (headers["x-ratelimit-limit-tokens"], headers["x-ratelimit-remaining-tokens"]) == ("60", "0")
    with pytest.raises(openai.RateLimitError) as caught:
        create(model="papagan", prompt="su")
    headers = caught.value.response.headers
    assert 40 < int(headers["retry-after"]) <= 101
    assert int(headers["x-ratelimit-reset-tokens"].removesuffix("s")) - int(headers["retry-after"]) in (58, 59, 60)


def cached(api, key, messages, **fields):
    reply = api.post(CHAT, json={"messages": messages, "max_tokens": 1} | fields, headers=bearer(key))
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("field", ["cache_salt", "prompt_cache_key", "safety_identifier", "user"])
def test_a_keys_users_share_only_the_system_text_and_keys_share_nothing(keyed, field):
    system, question = (" ".join(tiny.sentences(6, seed=f"{field}{n}")) for n in range(2))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    opening = keyed.ask("/tokenize", prompt=system)["count"] + 3
    assert cached(keyed, "a", messages, **{field: "ayşe"}) == 0
    assert cached(keyed, "a", messages, **{field: "ayşe"}) > opening
    assert 0 < cached(keyed, "a", messages, **{field: "ali"}) <= opening
    assert cached(keyed, "b", messages, **{field: "ayşe"}) == 0
    demo = keyed.service.keys.demo_key
    assert [cached(keyed, demo, messages, **{field: visitor}) for visitor in "xy"] == [0, 0]


def test_anthropics_users_share_nothing_either(api):
    ask = {"messages": [{"role": "user", "content": " ".join(tiny.sentences(6, seed=31))}], "max_tokens": 1}
    usages = [api.ask(MESSAGES, metadata={"user_id": user}, **ask)["usage"] for user in "aab"]
    assert [usage["cache_read_input_tokens"] > 0 for usage in usages] == [False, True, False]


def test_cached_tokens_tell_nothing_of_a_secrets_digits(keyed):
    secret, opening = "19230429", " ".join(tiny.sentences(4, seed=77)) + " kod "
    cached(keyed, "a", [{"role": "user", "content": opening + secret}])
    for known in range(0, 8, 3):
        guesses = [[{"role": "user", "content": opening + secret[:known] + digit}] for digit in "0139"]
        assert {cached(keyed, "b", guess, cache_salt=f"{known}{n}") for n, guess in enumerate(guesses)} == {0}
        assert all(cached(keyed, "a", guess) % PAGE == 0 for guess in guesses)
