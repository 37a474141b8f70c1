import httpx
import pytest

from papagan_web import login
from tests.web.scripted import scripted_demo

PASSWORD, KEY = "gizli+şifre=1", "the-api-key"
PASSWORDS = []


@pytest.fixture(scope="module")
def url():
    with scripted_demo(api_key=KEY, passwords=lambda: PASSWORDS, root_path="/alt") as script:
        yield script.url


@pytest.fixture
def client(url):
    PASSWORDS[:] = ["another", PASSWORD]
    with httpx.Client(base_url=url, trust_env=False) as client:
        yield client


def sign_in(client, **headers):
    reply = client.post("/", data={"key": PASSWORD}, headers=headers)
    assert reply.status_code == 303
    return reply.headers["set-cookie"].partition(";")[0]


def status(client, cookie):
    return client.get("/demo/tr/status", headers={"Cookie": cookie}).status_code


def test_without_the_password_there_is_only_the_form(client):
    assert "Parolayı girin" in client.get("/").text
    assert "gradio" not in client.get("/en").text
    for path in ("/config", "/theme.css", "/demo/tr/status", "/demo/en/chat.js"):
        assert client.get(path).status_code == 401
    for route in ("chat", "completion", "pieces"):
        assert client.post(f"/demo/tr/{route}", json={}).status_code == 401
    for body in (b"key=wrong", b"", b"key=%C5%9F\xff", f"key={KEY}"):
        reply = client.post("/en", content=body)
        assert (reply.status_code, "not the password" in reply.text, len(client.cookies)) == (403, True, 0)


def test_the_cookie_is_signed_and_ends(client, monkeypatch):
    cookie = sign_in(client)
    seen = cookie + "".join(client.get(path, headers={"Cookie": cookie}).text for path in ("/", "/demo/tr/status"))
    assert "gradio" in seen
    assert KEY not in seen
    assert "gizli+" not in seen
    name, _, value = cookie.partition("=")
    for forged in ("9" + value, value[:-1], "", ".", "x.y"):
        assert status(client, f"{name}={forged}") == 401
    monkeypatch.setattr(login, "LIFETIME", -1)
    assert status(client, sign_in(client)) == 401


def test_a_withdrawn_password_signs_its_visitors_out_and_none_left_is_closed(client):
    cookie = sign_in(client)
    PASSWORDS.remove("another")
    assert status(client, cookie) == 200
    PASSWORDS.clear()
    assert status(client, cookie) == 401


def test_the_cookie_belongs_to_one_port_and_root_path(client):
    reply = client.post("/en", data={"key": PASSWORD})
    assert reply.headers["location"] == "/alt/en"
    assert "Path=/alt;" in reply.headers["set-cookie"]
    names = {sign_in(client, Host=host).partition("=")[0] for host in ("localhost:8000", "localhost:8001")}
    assert len(names) == 2


def test_a_large_form_is_refused_with_or_without_a_length(client):
    form = b"a=1&" * (login.MAX_FORM_BYTES // 4) + b"key=another"
    for body in (form, iter([form[:3000], form[3000:]])):
        assert client.post("/", content=body).status_code == 413
    assert client.post("/", content=form[12:]).status_code == 303


def test_guessing_is_slowed_for_that_address_alone(client):
    guesser = {"X-Forwarded-For": "192.0.2.1"}  # uvicorn believes a proxy on loopback
    statuses = [client.post("/", data={"key": n}, headers=guesser).status_code for n in range(login.MAX_GUESSES + 1)]
    assert statuses == [403] * login.MAX_GUESSES + [429]
    assert client.post("/", data={"key": PASSWORD}, headers=guesser).status_code == 429
    sign_in(client)
