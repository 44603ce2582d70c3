"""The review app in a thread, on loopback."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn

from groundshift.pipeline.request import load_request
from groundshift.results.result import Result
from groundshift.reviewing.server import make_app
from groundshift.reviewing.workspace import open_workspace


@contextmanager
def reviewing(folder, points=40):
    with (
        open_workspace(Result(folder), load_request(folder), points) as workspace,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        port = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(make_app(workspace, port, "token"), log_level="error"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        workspace.catch_up()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}/token/", port=port, workspace=workspace)
        finally:
            server.should_exit = True
            thread.join()
