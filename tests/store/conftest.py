from api.threads import one_thread  # noqa: F401
