"""Exceptions whose messages are shown to users."""


class UserError(Exception):
    """An error that ends the command. The message gives the cause and the remedy."""


class PageError(Exception):
    """An error in one file or page. It is recorded in `rejects`, and the run continues."""


class InaccessiblePageError(PageError):
    """A page whose file is temporarily unreadable. The next run retries it."""


class QuarantinedPageError(PageError):
    """A page that hung or crashed a worker process. It is not opened again."""


class WorkerKilledPageError(QuarantinedPageError, InaccessiblePageError):
    """A page whose worker process was killed, possibly by the operating system. The next run retries it."""
