"""Multiple linear regression, as a service, a command and a library.

Every analysis is a function here, named as its route is:

    betahat.fit("houses.csv", "price ~ area + district", covariance="HC3")
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from betahat.errors import BetahatError as BetahatError

if TYPE_CHECKING:
    from betahat.analyses.analysis import read as read
    from betahat.analyses.registry import *  # noqa: F403
else:
    # On first use, so that the service can tune its process before numpy starts.
    _MODULES = {"read": "betahat.analyses.analysis"}

    def __getattr__(name: str) -> object:
        # `from betahat import limits` asks here first, and must not start on the registry.
        if find_spec(f"{__name__}.{name}") or name.startswith("_") or name not in __dir__():
            raise AttributeError(f"module 'betahat' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES.get(name, "betahat.analyses.registry")), name)
        return globals()[name]

    def __dir__() -> list[str]:
        from betahat.analyses.registry import ANALYSES

        return sorted({"BetahatError", *_MODULES, *(name.partition("/")[0].replace("-", "_") for name in ANALYSES)})
