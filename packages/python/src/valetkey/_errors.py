"""Why a client could not be made, or a charge could not be changed."""


class Error(Exception):
    """The base of this package's errors. A `Refusal` is a decision, and is not one of them."""


class ConfigError(Error):
    """A setting is missing or wrong."""


class Unavailable(Error):
    """valetkey gave no answer, or did not accept the resource's secret. The request can be repeated."""


class Rejected(Error):
    """valetkey refused the request, and would refuse it again."""
