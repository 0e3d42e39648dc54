"""What the server answers. A case is named by a key from the worklist, and no request names a file."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Annotated, Any, Literal

from jinja2 import Template
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from prostaray import __version__
from prostaray.errors import InputError
from prostaray.jobs.review import history
from prostaray.jobs.review.cases import Cases, NoSuchCase, Outdated, Shown
from prostaray.jobs.review.results import Results
from prostaray.review import payloads

PAGE = {file.name: file for file in (files(__package__) / "page").iterdir()}
MEDIA_TYPES = {"js": "text/javascript", "css": "text/css"}
Point = Annotated[list[FiniteFloat], Field(min_length=3, max_length=3)]


class Change(BaseModel):
    """What a person did, and to which version of the case."""

    action: Literal["click", "brush", "erase", "undo", "redo", "restore", "accept", "reject", "reopen"]
    version: str
    points_mm: list[Point] = Field([[0, 0, 0]], min_length=1, max_length=10_000)
    normal: Point = [0, 0, 1]
    radius_mm: float = Field(1, gt=0, le=100)
    structure: str = ""
    note: str = Field("", max_length=500)


def application(cases: Cases, token: str, nonce: str) -> Starlette:
    """The page and the cases of one folder. Only results of `segment` can be changed."""

    def page(_: Request) -> Response:
        imports = {f"/page/{name}": f"/page/{name}?token={token}" for name in PAGE if name.endswith(".js")}
        template = Template(PAGE["index.html"].read_text(encoding="utf-8"), autoescape=True)
        return HTMLResponse(
            template.render(title=cases.title, token=token, nonce=nonce, imports=imports, version=__version__)
        )

    def part_of_page(request: Request) -> Response:
        name = request.path_params["name"]
        kind = MEDIA_TYPES.get(name.rpartition(".")[2])
        return (
            Response(PAGE[name].read_bytes(), media_type=kind) if kind and name in PAGE else Response(status_code=404)
        )

    def worklist(_: Request) -> Response:
        return JSONResponse({"editable": isinstance(cases, Results), "cases": [vars(one) for one in cases.worklist()]})

    def uncertainty(key: str) -> Response:
        return JSONResponse(payloads.uncertainty_payload(cases.guidance(key), cases.scan(key).grid))

    def thumbnail(key: str) -> Response:
        with suppress(InputError):  # opening the case says why
            return Response(payloads.thumbnail(cases.pictures(key)), media_type="image/svg+xml")
        return Response(payloads.thumbnail(()), media_type="image/svg+xml")

    by_key: dict[str, Callable[[str], Response]] = {
        "": lambda key: JSONResponse(payloads.case_payload(cases.shown(key))),
        "/scan": lambda key: Response(payloads.scan_payload(cases.scan(key)), media_type="application/octet-stream"),
        "/uncertainty": uncertainty,
        "/thumbnail": thumbnail,
    }
    routes = [Route("/", page), Route("/page/{name}", part_of_page), Route("/cases", worklist)]
    routes += [Route(f"/cases/{{key}}{path}", _with_key(answer)) for path, answer in by_key.items()]
    if isinstance(cases, Results):
        routes += [
            Route("/cases/{key}/changes", _changing(cases), methods=["POST"]),
            Route("/cases/{key}/files", _with_key(lambda key: JSONResponse(cases.write_files(key))), methods=["POST"]),
        ]
    refusals: dict[Any, Any] = {
        InputError: partial(_refusal, 422, None),
        OSError: partial(_refusal, 422, None),
        ValidationError: partial(_refusal, 400, "The change is not understood."),
        NoSuchCase: partial(_refusal, 404, "This folder has no such case. Reload the page."),
        Outdated: partial(_refusal, 409, "This case was changed in another tab or program. Here it is as it is now."),
    }
    return Starlette(routes=routes, exception_handlers=refusals)


def _with_key(answer: Callable[[str], Response]) -> Callable[[Request], Response]:
    def endpoint(request: Request) -> Response:
        return answer(request.path_params["key"])

    return endpoint


def _changing(results: Results) -> Callable[[Request], Awaitable[Response]]:
    def write_files(key: str) -> None:
        with suppress(InputError, OSError, NoSuchCase):  # the page asks for the files too, and shows why not
            results.write_files(key)

    def answer(key: str, change: Change) -> Response:
        payload = payloads.case_payload(_applied(results, key, change))
        return JSONResponse(payload, background=BackgroundTask(write_files, key))

    async def endpoint(request: Request) -> Response:
        change = Change.model_validate_json(await request.body())
        return await run_in_threadpool(answer, request.path_params["key"], change)

    return endpoint


def _applied(results: Results, key: str, change: Change) -> Shown:
    if change.action == "click":
        return results.click(key, change.version, change.points_mm[0])
    if change.action in ("brush", "erase"):
        stroke = change.points_mm, change.normal, change.radius_mm
        return results.paint(key, change.version, change.structure, *stroke, erase=change.action == "erase")
    functions: dict[str, Any] = {
        "undo": partial(history.step, direction=-1),
        "redo": partial(history.step, direction=1),
        "restore": history.restore_models,
        "accept": partial(history.decide, decision="accepted", note=""),
        "reject": partial(history.decide, decision="rejected", note=change.note.strip()),
        "reopen": partial(history.decide, decision=None, note=""),
    }
    return results.change(key, change.version, functions[change.action])


def _refusal(status: int, message: str | None, _: Request, error: Exception) -> Response:
    return JSONResponse({"error": message or str(error)}, status)
