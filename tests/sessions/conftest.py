from support.shared_runtime import home, project, runtime, shared_runtime  # noqa: F401
