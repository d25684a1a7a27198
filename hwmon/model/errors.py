"""Errors that are the user's to fix, and so are shown without a traceback."""


class UserError(Exception):
    pass


class ConfigError(UserError):
    pass
