"""`thermocnn serve`: a local page that scores uploaded files."""

import contextlib
import logging
import socket
import threading
import webbrowser

from ..errors import UserError
from ..inference.ensemble import Ensemble
from ..utils.terminal import DISCLAIMER, console

_HOST = "127.0.0.1"


def serve_model(ensemble: Ensemble, port: int, open_browser: bool) -> None:
    """Serve the page for `ensemble` on the loopback interface until Ctrl-C. A `port` of 0 selects a free one."""
    try:
        from werkzeug.serving import make_server

        from ..serving.app import create_app
    except ModuleNotFoundError as error:
        raise UserError(f'serve requires {error.name}. In a clone, install it with pip install ".[app]".') from error
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise UserError(f"--port {port} cannot be used ({error}). Choose another, or 0 for any free port.") from error
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with listener:
        _ = ensemble.predictors  # reports an unloadable model now, and keeps its loading out of the first request
        server = make_server(_HOST, port, create_app(ensemble), threaded=True, fd=listener.fileno())
        url = f"http://{_HOST}:{listener.getsockname()[1]}/"
        console.print(f"Serving {ensemble.metadata.name} at {url} until Ctrl-C.\n{DISCLAIMER}")
        if open_browser:  # a text-mode browser blocks its caller
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
