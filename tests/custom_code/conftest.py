from lab_package import lab  # noqa: F401
