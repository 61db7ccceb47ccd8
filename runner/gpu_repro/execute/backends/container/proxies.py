"""The HTTP proxies that builds, installs and runs must use."""

import os
import re

from docker.utils.config import load_general_config
from docker.utils.proxy import ProxyConfig

NAMES = tuple(case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper))
LOOPBACK = re.compile(r"(\w+://)?([^/]*@)?(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/?")


def proxy_variables() -> dict[str, str]:
    """Return those of our own environment, or else those of Docker's config.json."""
    if ours := {name: os.environ[name] for name in NAMES if os.environ.get(name)}:
        return ours
    configured = load_general_config().get("proxies", {}).get("default", {})
    return {name: str(value) for name, value in ProxyConfig.from_dict(configured).get_environment().items()}


def is_on_loopback(variables: dict[str, str]) -> bool:
    """Whether a proxy listens only on this machine, where a container with a network of its own cannot reach it."""
    return any(LOOPBACK.fullmatch(value) for name, value in variables.items() if name.lower() != "no_proxy")
