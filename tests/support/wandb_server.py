"""A W&B server on loopback that remembers what the real client sends: runs, files, artifacts and reports."""

import base64
import gzip
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ENTITY = "tester"
API_KEY = "k" * 40


@dataclass
class StoredRun:
    id: str
    project: str
    name: str = ""
    group: str = ""
    job_type: str = ""
    sweep: str = ""
    tags: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None
    lines: list = field(default_factory=list)

    @property
    def history(self):
        return [json.loads(line) for line in self.lines]

    def curve(self, key):
        return [(row["trainer/global_step"], row[key]) for row in self.history if key in row]


class WandbServer:
    """Use as a context manager, and `connect` this process, or give another one `environment(home)`.

    `state` may be set to "down" (503 to everything), "refusing" (401) or "silent" (no answer).
    """

    def __init__(self):
        self.runs = {}
        self.deleted = set()
        self.artifacts = {}  # name: the names of its files
        self.uploads = {}
        self.reports = {}
        self.operations = []
        self.state = "up"
        self._made = 0
        self.lock = threading.Lock()
        self.stopped = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._http.request_queue_size = 128
        self._http.server_bind()
        self._http.server_activate()
        self._http.handle_error = lambda *_: None  # tests kill clients mid-request
        self._http.wandb = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._http.shutdown()
        self._http.server_close()

    def environment(self, home, logged_in=True):
        """Variables that point wandb here and hide the developer's own login. None means unset."""
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": API_KEY if logged_in else None,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CONFIG_DIR": str(home / "config"),
            "NETRC": str(home / "netrc"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        } | dict.fromkeys(
            ["WANDB_MODE", "WANDB_ENTITY", "WANDB_PROJECT", "WANDB_IDENTITY_TOKEN_FILE", "SEQREPRO_OFFLINE"]
        )

    def connect(self, monkeypatch, home):
        for name, value in self.environment(home).items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)

    def delete(self, run_id):
        """As a user does in W&B's pages. The id can never be used again."""
        self.deleted.add(self.runs.pop(run_id).id)

    def add_sweep(self, config, trials):
        """An agent is given the trials, {run id: parameters}, one at a time."""
        self._sweep, self._trials = config, list(trials.items())

    def graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)
        name = operation[1] if operation else ""
        self.operations.append(name)
        entity = variables["input"]["entityName"] if name == "CreateProject" else variables.get("entity")
        if name in ("CreateProject", "UpsertBucket") and entity not in (None, "", ENTITY):
            return {"errors": [{"message": "entity not found"}], "status": 404}
        if name == "UpsertBucket" and variables.get("name") in self.deleted:
            message = f"run {variables['name']} was previously created and deleted; try a new run id"
            return {"errors": [{"message": message}], "status": 409}
        answer = getattr(self, f"_{name}", None)
        if answer is None and re.search(r"\bviewer\b", query):
            answer = self._Viewer
        return {"data": answer(variables) if answer else {}}

    def _Viewer(self, _):
        viewer = {"id": "VXNlcjox", "entity": ENTITY, "username": ENTITY, "name": ENTITY, "flags": "{}"}
        more = {"email": "tester@example.invalid", "admin": False, "deletedAt": None}
        return {"viewer": viewer | more | {"teams": {"edges": []}, "apiKeys": {"edges": []}}}

    def _ServerFeaturesQuery(self, _):
        return {"serverInfo": {"features": []}}

    def _GetProjects(self, variables):
        nodes = [
            {"id": name, "name": name, "entityName": ENTITY, "createdAt": "2025-01-01T00:00:00"}
            | {"isBenchmark": False, "__typename": "Project", "user": self._Viewer({})["viewer"]}
            for name in {run.project for run in self.runs.values() if variables["entity"] == ENTITY}
        ]
        page = {"endCursor": None, "hasNextPage": False, "__typename": "PageInfo"}
        return {"models": {"edges": [{"node": node} for node in nodes], "pageInfo": page}}

    def _RunResumeStatus(self, variables):
        run = self.runs.get(variables["name"])
        bucket = run and {
            "id": run.id,
            "name": run.id,
            "displayName": run.name,
            "summaryMetrics": json.dumps(run.summary),
            "config": json.dumps({key: {"value": value} for key, value in run.config.items()}),
            "historyLineCount": len(run.lines),
            "historyTail": json.dumps(run.lines[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "tags": run.tags,
            "wandbConfig": '{"t": 1}',
        }
        project = {"id": "1", "name": variables["project"], "entity": {"id": "1", "name": ENTITY}}
        return {"model": project | {"bucket": bucket}}

    def _Runs(self, variables):
        wanted = json.loads(variables["filters"])["config.seqrepro_id"]["$in"]
        edges = [
            {"node": {"id": run.id, "name": run.id, "state": "finished"}}
            for run in self.runs.values()
            if run.config.get("seqrepro_id") in wanted and run.exit_code == 0
        ]
        page = {"endCursor": None, "hasNextPage": False}
        return {"project": {"runCount": len(edges), "runs": {"edges": edges, "pageInfo": page}}}

    def _ProjectViews(self, _):
        edges = [{"node": report} for report in self.reports.values()]
        return {"project": {"allViews": {"edges": edges, "pageInfo": {"hasNextPage": False}}}}

    def _ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def _CreateArtifact(self, variables):
        name = variables["input"]["artifactCollectionName"]
        self.artifacts[name] = []
        artifact = {"id": name, "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}

    def _CreateArtifactManifest(self, variables):
        name = variables["artifactID"]
        file = {"id": name, "uploadUrl": f"{self.url}/{name}/manifest", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": name, "file": file}}}

    def _CreateArtifactFiles(self, variables):
        edges = []
        for file in variables["input"]["artifactFiles"]:
            name = file["artifactID"]
            self.artifacts[name].append(file["name"])
            address = f"{self.url}/{name}/{quote(file['name'])}"
            edges.append({"node": {"uploadUrl": address, "uploadHeaders": [], "artifact": {"id": name}}})
        return {"createArtifactFiles": {"files": {"edges": edges}}}

    def _CommitArtifact(self, variables):
        return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": ""}}}

    def _ClientIDMapping(self, variables):
        return {"clientIDMapping": {"serverID": variables["clientID"]}}

    def _SweepWithRuns(self, _):
        return {"project": {"sweep": {"config": json.dumps(self._sweep), "runs": {"edges": []}}}}

    def _CreateAgent(self, _):
        return {"createAgent": {"agent": {"id": "agent0"}}}

    def _Heartbeat(self, variables):
        commands = []
        if self._trials and not json.loads(variables["runState"]):
            run_id, parameters = self._trials.pop(0)
            args = {name: {"value": value} for name, value in parameters.items()}
            commands.append(
                {"type": "run", "run_id": run_id, "program": self._sweep["program"], "args": args}
            )
        return {"agentHeartbeat": {"agent": {"id": "agent0"}, "commands": json.dumps(commands)}}

    def _RunStoppedStatus(self, _):
        return {"project": {"run": {"stopped": False}}}

    def _UpsertBucket(self, variables):
        run_id = variables.get("name") or variables["id"]
        inserted = run_id not in self.runs
        run = self.runs.setdefault(run_id, StoredRun(run_id, variables.get("project")))
        run.name = variables.get("displayName") or run.name
        run.group = variables.get("groupName") or run.group
        run.job_type = variables.get("jobType") or run.job_type
        run.sweep = variables.get("sweep") or run.sweep
        run.tags = variables.get("tags") or run.tags
        if variables.get("config"):
            run.config = {key: item["value"] for key, item in json.loads(variables["config"]).items()}
        bucket = {
            "id": run.id,
            "name": run.id,
            "displayName": run.name,
            "historyLineCount": len(run.lines),
            "project": {"id": "1", "name": run.project, "entity": {"id": "1", "name": ENTITY}},
        }
        return {"upsertBucket": {"bucket": bucket, "inserted": inserted}}

    def _CreateRunFiles(self, variables):
        run = variables["run"]
        files = [
            {"name": name, "uploadUrl": f"{self.url}/{run}/{quote(name)}"} for name in variables["files"]
        ]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": files}}

    def _upsertView(self, variables):
        self._made += not variables.get("id")
        report_id = variables.get("id") or base64.b64encode(f"View:{self._made}".encode()).decode()
        view = {key: variables[key] for key in ("name", "displayName", "description", "spec", "type")}
        view |= {
            "id": report_id,
            "project": {"id": "1", "name": variables["projectName"], "entityName": ENTITY},
        }
        self.reports[report_id] = view | {"spec": json.loads(view["spec"])}
        return {"upsertView": {"view": view, "inserted": not variables.get("id")}}

    def stream(self, run_id, request):
        """Lines land at their offset, so a client that starts again from 0 overwrites, as it does in W&B."""
        run, files = self.runs[run_id], request.get("files") or {}
        if request.get("complete"):
            run.exit_code = request.get("exitcode", 0)
        if chunk := files.get("wandb-history.jsonl"):
            run.lines[chunk["offset"] : chunk["offset"] + len(chunk["content"])] = chunk["content"]
        if chunk := files.get("wandb-summary.json"):
            run.summary = json.loads(chunk["content"][-1])
        return {"exitcode": None, "limits": {}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server.wandb
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if server.state == "silent":
            server.stopped.wait()
            return
        status, answer = {"up": 200, "down": 503, "refusing": 401}[server.state], {}
        with server.lock:
            if status != 200:
                answer = {
                    "errors": [{"message": "user is not logged in" if status == 401 else "unavailable"}]
                }
            elif self.command == "PUT":
                server.uploads[unquote(self.path[1:])] = body  # by "run or artifact/file"
            elif self.path.endswith("/file_stream"):
                answer = server.stream(self.path.split("/")[-2], json.loads(body))
            elif self.path == "/graphql":
                request = json.loads(body)
                answer = server.graphql(request["query"], request.get("variables") or {})
                status = answer.pop("status", 200)
            else:
                status = 404
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST
