"""Turning the operator's settings into ones that mean the same in the server's process."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from fedquic_flower.errors import FedQuicError
from fedquic_flower.experiments.compose import compose_settings
from fedquic_flower.federation.deployment.folders import ServerFolder

_INPUTS = ("data.path", "init_model", "reading.names")


def complete_overrides(folder: ServerFolder, given: Sequence[str]) -> list[str]:
    """Add a real federation's defaults, make paths absolute, and refuse what cannot run."""
    enrolled = len(folder.enrolled())
    if not enrolled:
        raise FedQuicError("no gateway is enrolled: add one with `fedquic federation enrol`")
    overrides = {
        "data": "data=gateways",
        "gateways": f"gateways={enrolled}",
        "output_dir": _path_override("output_dir", folder.output),
    }
    for word in given:
        try:
            override = OverridesParser.create().parse_override(word)
        except HydraException:
            raise FedQuicError(
                f"cannot read the setting {word!r}: write KEY=VALUE, and put a value with "
                "unusual characters in quotes, as in \"data.path='my (old) captures'\""
            ) from None
        key = override.key_or_group
        if override.is_sweep_override():
            raise FedQuicError(f"{word} gives several values, but a federation makes one run")
        if key in (*_INPUTS, "output_dir") and override.value() is not None:
            value = override.value()
            text = value if isinstance(value, str) else word.partition("=")[2]
            path = Path(text).expanduser().absolute()
            if key in _INPUTS and not path.exists():
                raise FedQuicError(f"{key}: {path} does not exist")
            word = _path_override(key, path)
        overrides[key] = word
    compose_settings(list(overrides.values()))
    return list(overrides.values())


def _path_override(key: str, path: Path) -> str:
    return f"{key}={QuotedString(str(path), Quote.single).with_quotes()}"
