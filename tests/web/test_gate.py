import re

import httpx
import pytest
from fastapi import FastAPI

import papagan_web
from papagan_web import login
from tests.web.scripted import scripted_demo

KEY = "gizli+anahtar=1"


@pytest.fixture(scope="module")
def url():
    with scripted_demo(KEY) as script:
        yield script.url


@pytest.fixture
def stranger(url):
    with httpx.Client(base_url=url, trust_env=False) as client:
        yield client


@pytest.fixture
def member(stranger):
    assert stranger.post("/", data={"key": KEY}).status_code == 303
    return stranger


def test_without_the_key_there_is_only_the_form(stranger):
    assert "API anahtarını" in stranger.get("/").text
    assert "gradio" not in stranger.get("/en").text
    for path in ("/config", "/theme.css", "/gradio_api/queue/data?session_hash=a"):
        assert stranger.get(path).status_code == 401
    for path in ("/gradio_api/queue/join", "/gradio_api/cancel"):
        assert stranger.post(path, json={}).status_code == 401
    for body in (b"key=wrong", b"", b"key=%C5%9F\xff"):
        reply = stranger.post("/en", content=body)
        assert (reply.status_code, "not the key" in reply.text, len(stranger.cookies)) == (403, True, 0)


def test_the_cookie_is_signed_and_ends(member, monkeypatch):
    cookie = member.cookies[login.COOKIE]
    assert KEY not in cookie + member.get("/").text + member.get("/config").raise_for_status().text
    member.cookies.clear()
    for forged in ("9" + cookie, cookie[:-1], "", ".", "x.y"):
        assert member.get("/config", headers={"Cookie": f"{login.COOKIE}={forged}"}).status_code == 401
    monkeypatch.setattr(login, "LIFETIME", -1)
    expired = member.post("/", data={"key": KEY}).headers["set-cookie"]
    assert member.get("/config", headers={"Cookie": expired.partition(";")[0]}).status_code == 401


def test_of_all_gradios_routes_only_the_pages_own_answer(member):
    app = FastAPI()
    papagan_web.mount(app, api_url="")
    routes = app.routes[-1].app._gradio.openapi()["paths"]
    assert {"/gradio_api/upload", "/gradio_api/file={path_or_url}", "/gradio_api/proxy={url_path}"} < set(routes)
    answering = {
        path
        for path, methods in routes.items()
        for method in methods
        if "content-security-policy" in member.request(method, re.sub(r"{.*?}", "x", path), json={}).headers
    }
    queue = {f"/gradio_api/{name}" for name in ("queue/join", "queue/data", "cancel", "reset", "app_id")}
    page = {"/", "/en", "/config", "/theme.css", "/favicon.ico", "/assets/{path}", "/static/{path}"}
    assert answering == queue | page
    assert member.get("/static/..%2f..%2f..%2froutes.py").status_code in (403, 404)
    assert member.get("/config?deep_link=x").status_code == 404


def test_an_event_cannot_name_a_file(member, url):
    file = {"path": f"{url}/health", "meta": {"_type": "gradio.FileData"}}
    join = "/gradio_api/queue/join"
    assert "no files" in member.post(join, json={"data": [[file]], "fn_index": 1, "session_hash": "a"}).text
    for body in (b"{", b"[" * 100_000, b"\xff"):
        assert member.post(join, content=body, headers={"Content-Type": "application/json"}).status_code == 400


def test_other_sites_can_neither_post_nor_read(member):
    assert member.post("/gradio_api/queue/join", content="{}").status_code == 415
    headers = {"Origin": "http://localhost:1", "Access-Control-Request-Method": "POST"}
    for reply in (member.get("/config", headers=headers), member.options("/gradio_api/queue/join", headers=headers)):
        assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize(
    ("path", "wanted", "lands"),
    [("/", "en-US,en;q=0.9", "/en"), ("/", "en-US, TR;q=0.5", "/"), ("/?lang=tr", "en", "/"), ("/en", "tr", "/en")],
)
def test_the_language_follows_the_browser_until_one_is_chosen(member, path, wanted, lands):
    assert member.get(path, headers={"Accept-Language": wanted}, follow_redirects=True).url.path == lands
