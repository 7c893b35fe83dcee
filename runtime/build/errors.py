"""The errors that building raises."""


class BuildError(RuntimeError):
    """A build failed. The message holds the compiler's own, or says what to install."""


class MissingCompiler(BuildError):
    """Nothing new can be built, but what the cache holds still loads."""
