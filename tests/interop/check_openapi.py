"""Makes every operation at $QUERN_SERVER succeed, and holds its answer against /openapi.json."""

import os
import time
from pathlib import Path
from typing import Any

import schemathesis

SCHEMA = schemathesis.openapi.from_url(os.environ["QUERN_SERVER"] + "/openapi.json")
OPERATIONS = {
    operation["operationId"]: SCHEMA[path][method]
    for path, methods in SCHEMA.raw_schema["paths"].items()
    for method, operation in methods.items()
}
BYTES = b"The same bytes under every kind of hold."
known = {"bucket": "plain", "name": "a", "kind": "name", "key": "b", "upload": "c", "part": "1"}
called: set[str] = set()


def call(name: str, body: Any = None, query: dict[str, Any] | None = None) -> Any:
    operation = OPERATIONS[name]
    case = operation.Case(
        path_parameters={key: value for key, value in known.items() if f"{{{key}}}" in operation.path},
        query=query,
        headers={"Authorization": "Bearer " + os.environ["QUERN_TOKEN"]},
    )
    if body is not None:
        case.body = body
        case.media_type = "application/octet-stream" if isinstance(body, bytes) else "application/json"
    response = case.call()
    assert 200 <= response.status_code < 300, (name, response.status_code, response.text)
    case.validate_response(response)
    called.add(name)
    return response


def call_all(names: str, body: Any = None) -> None:
    for name in names.split():
        call(name, body)


def finish(job: str, run: Any) -> None:
    """Each job's report has a schema of its own."""
    known.update(job=job, run=run.json()["id"])
    while (state := call("getRun").json()["state"]) in ("queued", "running"):
        time.sleep(0.05)
    assert state == "finished", job


def main() -> None:
    known["id"] = call("putObject", BYTES).json()["id"]
    call_all("postObject putObjectById putName putHold", BYTES)
    call_all("getObject getName getHold getManifest getBucket listBuckets listObjects listNames listHolds")
    call("getRanges", {"ranges": [[1, 2]]})
    call("findHolds", {"keys": ["a", "absent"]})
    call("getUsage", {"scopes": [{"bucket": known["bucket"], "prefix": "a"}]})
    call("openUpload")
    call("putPart", BYTES)
    call("openUpload")
    call("finishUpload", query={"parts": 1, "id": known["id"]})
    call("abandonUpload")
    call("copyObject", query={"from_id": known["id"]})
    call("deleteHolds", query={"prefix": "a", "dry_run": "true"})

    for job in ("gc", "scrub", "repack"):
        known["job"] = job
        finish(job, call("startJob"))
    finish("backup", call("startBackup", {"dir": str(Path("backup").absolute())}))
    call_all("getJob listJobs getStats getStatusPage getMetrics getHealth getReadiness getOpenApi")
    assert call("listProblems").json()["items"], "the origin has no bucket yet, which is a problem"
    call_all("deleteName deleteHold deleteObject deleteBucket")

    known["bucket"] = "cached"
    call("putHold", BYTES)
    call_all("purgeCopy pullCopy listCopies putPin listPins deletePin purgeCopies")
    assert called == OPERATIONS.keys(), f"never called: {OPERATIONS.keys() - called}"
    print(f"ok: all {len(called)} operations succeed with the answer that is described")


main()
