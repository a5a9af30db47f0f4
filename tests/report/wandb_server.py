"""A stand-in for a W&B server, on loopback. It answers what the real client asks, and keeps it."""

import base64
import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY = "0123456789" * 4
ENTITY = "lab"


class StandIn(ThreadingHTTPServer):
    """`runs` has what arrived, by run id. While `down` is set, it hangs up on every request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(lambda: {"history": {}, "files": {}, "config": {}})
        self.views, self.down = [], False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def named(self, name):
        (run,) = (run for run in self.runs.values() if run.get("displayName") == name)
        return run

    def graphql(self, query, given):
        if "upsertBucket" in query:
            run = self.runs[given.get("name") or given["id"]]
            config = json.loads(given.pop("config", None) or "{}")
            run["config"] |= {key: entry["value"] for key, entry in config.items()}
            run |= {key: value for key, value in given.items() if value}
            project = {"name": run["project"], "entity": {"name": run.get("entity", ENTITY)}}
            bucket = {"id": run["name"], "name": run["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket | {"displayName": run["displayName"]}}}
        if "createRunFiles" in query:
            place = f"{self.url}/upload/{given['run']}"
            files = [{"name": name, "uploadUrl": f"{place}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "upsertView" in query:
            self.views.append(given)
            return {"upsertView": {"view": {"id": "1", "name": given["name"]}, "inserted": True}}
        if re.search(r"\bviewer\b", query):
            return {"viewer": {"id": "1", "entity": ENTITY, "username": "someone"}}
        return {}

    def stream(self, run_id, sent):
        run, files = self.runs[run_id], sent.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            run["history"] |= dict(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            run["summary"] = json.loads(chunk["content"][-1])
        if sent.get("complete"):
            run["exit_code"] = sent["exitcode"]
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.read_body()
        if self.server.down:
            return
        credentials = self.headers.get("Authorization", "").removeprefix("Basic ")
        if base64.b64decode(credentials).decode() != f"api:{KEY}":
            self.answer({"errors": [{"message": "user is not logged in"}]}, 401)
        elif self.path == "/graphql":
            sent = json.loads(body)
            self.answer({"data": self.server.graphql(sent["query"], sent.get("variables") or {})})
        else:
            self.answer(self.server.stream(self.path.split("/")[-2], json.loads(body)))

    def do_PUT(self):
        body = self.read_body()
        if not self.server.down:
            run_id, name = unquote(self.path).removeprefix("/upload/").split("/", 1)
            self.server.runs[run_id]["files"][name] = body
            self.answer({})

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def answer(self, content, status=200):
        body = json.dumps(content).encode()
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
