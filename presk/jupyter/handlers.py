"""The two addresses that Jupyter's server gains: the editor's code, and its questions."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, FileFindHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from tornado.web import HTTPError, authenticated

from presk.jupyter.questions import Question
from presk.jupyter.worker import Worker


class QuestionHandler(APIHandler):
    def initialize(self, worker: Worker) -> None:
        self.worker = worker

    # An import may name any file, so this is for those who could also read it from a kernel.
    @authenticated
    @authorized(action="execute", resource="kernels")  # type: ignore[untyped-decorator]
    async def post(self) -> None:
        try:
            question = msgspec.json.decode(self.request.body, type=Question)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise HTTPError(400, "%s", error) from None
        root = self.worker.root
        if "\0" in question.path or not Path(os.path.abspath(root / question.path)).is_relative_to(
            root
        ):
            raise HTTPError(400, "the path is not inside the server's folder")
        await self.finish(await self.worker.answer(question))


def add_handlers(server: ServerApp) -> None:
    address = url_path_join(server.base_url, "presk")
    worker, code = Worker(Path(server.root_dir)), Path(__file__).with_name("editor")
    handlers = [
        (f"{address}/ask", QuestionHandler, {"worker": worker}),
        (f"{address}/editor/(.*)", FileFindHandler, {"path": str(code)}),
    ]
    server.web_app.add_handlers(".*$", handlers)  # type: ignore[no-untyped-call]
    server.web_app.settings.setdefault("page_config_data", {})["preskUrl"] = address
