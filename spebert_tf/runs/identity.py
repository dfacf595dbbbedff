"""What makes two starts the same run. It depends on neither today's defaults nor any wording."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.settings import released
from spebert_tf.core.settings.commands import COMMAND_SETTINGS
from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.runs.config import Config

DEFAULT_ROOT = Path("runs")
Key = tuple[str, str]  # A section of config.json, and a name in it.
# How keys enter the hash in a default folder's name. Changing one would lose users' runs.
_HASHED = {
    "command": "the command",
    "settings": "--{}",
    "data": "the {} data",
    "encoder": "the encoder's {}",
    "parser": "the parser",
    "rules": "the part rules",
    "fusion's code": "the fusion's code",
}


def identity(config: Config) -> dict[Key, Any]:
    """All that decides the result."""
    settings = released.ASSUMED | config.settings
    decisive = COMMAND_SETTINGS.get(config.command, RunSettings).decisive()
    return {
        ("command", ""): config.command,
        **{("settings", name): settings.get(name) for name in decisive},
        **{("data", split): checksum[:12] for split, checksum in config.data.items()},
        **{("encoder", part): checksum[:12] for part, checksum in config.encoder.items()},
        ("parser", ""): config.parser and " ".join(config.parser.values()),
        ("rules", ""): config.rules and config.rules[:12],
        **({("fusion's code", ""): config.fusion_code[:12]} if config.fusion_code else {}),
    }


def describe(key: Key) -> str:
    """A key, for a message."""
    match key:
        case "settings", name:
            return f"--{name}"
        case "data", split:
            return f"the {split} data"
        case "encoder", part:
            return f"the encoder's {part}"
    return f"the {key[0]}"


def differences(saved: Config, config: Config, ignored: Collection[Key] = ()) -> list[str]:
    before, now = identity(saved), identity(config)
    return [
        f"{describe(key)}: {before.get(key)} there, {now.get(key)} now"
        for key in now | before
        if before.get(key) != now.get(key) and key not in ignored
    ]


def folder_prefix(config: Config) -> str:
    return _as_file_name(f"{config.name}-")


def default_folder(config: Config) -> Path:
    settings = config.settings
    encoder = Path(settings["bert_model"] or "auto").name
    variant = "train" if config.command == "train" else settings.get("schedule", settings["fusion"])
    hashed = {
        _HASHED[section].format(name): value
        for (section, name), value in identity(config).items()
        if section != "settings" or (name, value) not in released.ASSUMED.items()
    }
    name = _as_file_name(f"{config.name}-{encoder}-{variant}-seed{settings['seed']}")
    return DEFAULT_ROOT / f"{name}-{files.fingerprint(hashed)[:8]}"


def earlier_defaults(saved: Config, given: Collection[str]) -> dict[str, Any]:
    """The stored values of the settings that were left to their defaults, both then and now."""
    chosen = {*saved.given, *given, *released.DERIVED}
    return {
        name: value
        for (section, name), value in identity(saved).items()
        if section == "settings" and name not in chosen
    }


def _as_file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)
