"""Finds the run that a command began, even if defaults have changed since."""

import dataclasses
import glob
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from spebert_tf.core.errors import SpebertError
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs import identity
from spebert_tf.runs.config import Config, read_config
from spebert_tf.runs.folder import has_begun
from spebert_tf.settings.groups import RunSettings

_log = logging.getLogger(__name__)
_S = TypeVar("_S", bound=RunSettings)


def resumed_plan(settings: _S, planner: Callable[[_S], Plan[Any]]) -> Plan[Any]:
    """Today's plan, unless an earlier run differs from it only in what was left to defaults."""
    plan = planner(settings)
    if settings.overwrite or not plan.settings.do_train:
        return plan
    for folder in _candidates(plan):
        saved = _begun(folder)
        if saved is None or saved.command != plan.config.command:
            continue
        kept = identity.earlier_defaults(saved, settings.asked())
        changed = {k: v for k, v in kept.items() if plan.config.settings[k] != v}
        asked = {*saved.given, *settings.asked()}.intersection(settings.decisive())
        if not changed or any(saved.settings.get(k) != plan.config.settings[k] for k in asked):
            continue
        earlier = planner(dataclasses.replace(settings, **changed, output_dir=str(folder)))
        if not identity.differences(saved, earlier.config):
            flags = " ".join(f"--{name}={value}" for name, value in changed.items())
            _log.warning("Keeping the defaults that %s began with: %s", folder, flags)
            return earlier
    return plan


def with_stored_labels(plan: Plan[_S], saved: Config) -> Plan[_S]:
    """A run keeps the order of labels that it began with. Format 1 sorted numbers as text."""
    if plan.new_files or not plan.datasets:
        return plan
    datasets, heads = {}, []
    for head in plan.spec.heads:
        labels = tuple(saved.labels[head.name] if saved.labels else sorted(head.labels))
        heads.append(dataclasses.replace(head, labels=labels))
        datasets[head.name] = dataclasses.replace(plan.datasets[head.name], target=heads[-1].target)
    spec = dataclasses.replace(plan.spec, heads=tuple(heads))
    return dataclasses.replace(plan, spec=spec, datasets=datasets)


def _candidates(plan: Plan[Any]) -> list[Path]:
    if plan.settings.output_dir or _begun(plan.folder):
        return [plan.folder]
    return sorted(plan.folder.parent.glob(f"{glob.escape(identity.folder_prefix(plan.config))}*"))


def _begun(folder: Path) -> Config | None:
    try:
        config = read_config(folder)
    except SpebertError:  # Another run's fault must not stop this one.
        return None
    return config if config and has_begun(folder, config) else None
