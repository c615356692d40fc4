"""Reading users' YAML, in which a name stays text and a small file stays small."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from volparts.common.errors import VolpartsError

MOST_BYTES = 500_000
MOST_VALUES = 50_000
DEEPEST = 10


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        _check_size(content)
        return yaml.load(content, _Loader)
    except OSError as error:
        raise VolpartsError(f"{path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:  # the rest from explicit tags
        raise VolpartsError(f"{path}: {' '.join(str(error).split())}") from error


def _check_size(content: bytes) -> None:
    """Measure what aliases would expand to, without building it."""
    if len(content) > MOST_BYTES:
        raise yaml.YAMLError(f"it is over {MOST_BYTES // 1000} kB, which is the limit")
    nested: list[_Extent] = [_Extent(None)]
    anchors: dict[str | None, _Extent] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            nested.append(_Extent(event.anchor))
        elif isinstance(event, yaml.AliasEvent):
            if any(child.anchor == event.anchor for child in nested):
                raise yaml.YAMLError(f"the alias *{event.anchor} lies within its own anchor")
            nested[-1].include(anchors.get(event.anchor, _Extent(None)))
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
            done = (
                _Extent(event.anchor, 1 + len(event.value) // 16)
                if isinstance(event, yaml.ScalarEvent)
                else nested.pop()
            )
            anchors[done.anchor] = done
            nested[-1].include(done)
        if len(nested) + nested[-1].depth > DEEPEST:
            raise yaml.YAMLError(f"it is nested too deeply, over {DEEPEST} levels")
        if nested[-1].values > MOST_VALUES:
            raise yaml.YAMLError(f"with its aliases expanded it holds over {MOST_VALUES} values, which is the limit")


@dataclass
class _Extent:
    anchor: str | None
    values: int = 1
    depth: int = 0

    def include(self, child: "_Extent") -> None:
        self.values = self.values + child.values
        self.depth = max(self.depth, child.depth + 1)


class _Loader(yaml.SafeLoader):
    """Knows only decimal numbers and merges. YAML 1.1 would read `no` as false, and `010` as 8."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if str(key.value) in names:  # YAML would keep only the last
                raise yaml.YAMLError(f"{key.value} is given twice")
            names.add(str(key.value))
        self.flatten_mapping(node)
        return {str(self.construct_scalar(key)): self.construct_object(value, True) for key, value in node.value}


for _tag, _pattern in {"int": r"[-+]?(0|[1-9]\d*)", "float": r"[-+]?(\d+\.\d*|\.\d+)", "merge": "<<"}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern + "$"), None)
