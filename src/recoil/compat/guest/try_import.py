"""Import the first of the modules in `sys.argv` that exists, and print the outcome as JSON."""

import importlib
import json
import os
import sys


def outcome(names: "list[str]") -> "dict[str, object]":
    missing = ""
    for name in names:
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            absent = error.name if isinstance(error, ModuleNotFoundError) else None
            if not f"{name}.".startswith(f"{absent}."):  # It exists, and is broken.
                return {"error": f"{type(error).__name__}: {error}"}
            missing = missing or str(error)
        else:
            version = vars(module).get("__version__")
            return {
                "version": version if isinstance(version, str) else None,
                "location": vars(module).get("__file__"),
            }
    return {"error": missing}


if __name__ == "__main__":
    # What a module prints as it is imported must not mix with the report.
    report = os.dup(1)
    os.dup2(2, 1)
    os.write(report, json.dumps(outcome(sys.argv[1:]), default=str).encode())
    os._exit(0)  # The import may have started a thread that never ends.
