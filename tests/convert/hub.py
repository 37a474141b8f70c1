"""A stand-in for the hub on a local socket: the routes that huggingface_hub uses to upload and to download."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_stand_in"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.blobs, self.requests = {}, {}, {}, []

    def commit_of(self, repo):
        return hashlib.sha1(repr(self.repos[repo]).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, value, status=200, **headers):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(text))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        repo = re.match(r"(?:/api/models)?/([^/]+/[^/]+)", path)[1]
        if repo not in hub.repos:
            return self.answer({"error": "not found"}, 404, X_Error_Code="RepoNotFound")
        files, commit = hub.repos[repo], hub.commit_of(repo)
        if "/tree/" in path:
            return self.answer([{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files])
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            return self.answer({"id": repo, "sha": commit, "private": hub.private[repo], "siblings": siblings})
        if (name := path.split("/", 5)[5]) not in files:
            return self.answer({"error": "no file"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.answer(files[name], X_Repo_Commit=commit, ETag=f'"{hashlib.sha256(files[name]).hexdigest()}"')

    do_HEAD = do_GET

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.blobs[hashlib.sha256(data).hexdigest()] = data
        self.answer({})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)
        if "/commit/" in self.path:
            return self.commit(re.match(r"/api/models/(.+)/commit/", self.path)[1], body)
        asked = json.loads(body)
        if self.path == "/api/repos/create":
            repo = f"{asked['organization']}/{asked['name']}"
            status = 409 if repo in hub.repos else 200
            hub.repos.setdefault(repo, {})
            hub.private.setdefault(repo, asked.get("visibility") == "private" or bool(asked.get("private")))
            return self.answer({"url": f"{hub.url}/{repo}"}, status)
        if "/preupload/" in self.path:
            modes = [(each["path"], "lfs" if each["size"] > 50_000 else "regular") for each in asked["files"]]
            return self.answer({"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes]})
        if self.path.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{hub.url}/blob"}}}
            return self.answer({"objects": [each | upload for each in asked["objects"]]})
        return self.answer({}, 200 if self.path == "/api/validate-yaml" else 404)

    def commit(self, repo, body):
        hub = self.server
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                hub.repos[repo][value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                hub.repos[repo][value["path"]] = hub.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del hub.repos[repo][value["path"]]
        self.answer({"commitUrl": f"{hub.url}/{repo}/commit/{hub.commit_of(repo)}", "commitOid": hub.commit_of(repo)})
