"""The script that `process.py` starts. It makes the call in a request file and pickles the result to another."""

import importlib
import pickle
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # dotmo may run from a checkout that is not installed.
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the parent is killed, the next log line ends this process.
    importlib.import_module("pycolmap").logging.logtostderr = True
    request_path, response_path = map(Path, sys.argv[1:])
    target, arguments = pickle.loads(request_path.read_bytes())
    module_name, _, function_name = target.rpartition(".")
    function = getattr(importlib.import_module(module_name), function_name)
    response_path.write_bytes(pickle.dumps(function(*arguments)))
