"""Run inside a new network namespace: build the Modelfile in Ollama, and print its replies to the chats on stdin."""

import json
import subprocess
import sys

import httpx

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
server = subprocess.Popen(["ollama", "serve"], **quiet)
try:
    client = httpx.Client(base_url="http://127.0.0.1:11434", transport=httpx.HTTPTransport(retries=7), timeout=60)
    client.get("/")
    subprocess.run(["ollama", "create", "ours", "-f", sys.argv[1]], check=True, stdout=subprocess.DEVNULL)
    asked = {"model": "ours", "stream": False, "options": {"temperature": 0, "num_predict": 8, "num_thread": 1}}
    print(json.dumps([client.post("/api/chat", json=asked | {"messages": c}).json() for c in json.load(sys.stdin)]))
finally:
    server.terminate()
    server.wait()
