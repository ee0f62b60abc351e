"""Finding tools by words. Rare words count for more, and so do words in a tool's name."""

import math
import re
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from recoil.upstream.tools import UpstreamTool

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_ENDING = re.compile(r"(?<=...)(ies|ing|ed|es|[ey]|(?<!s)s)$")
_FILLER = frozenset(("a", "an", "and", "for", "from", "in", "of", "on", "or", "the", "to", "with"))
_NAME_WEIGHT, _SERVER_WEIGHT, _TEXT_WEIGHT, _PARAMETER_WEIGHT = 3.0, 1.0, 1.0, 0.4
_PREFIX_SHARE = 0.5
_MIN_PREFIX_CHARS = 3
_MAX_QUERY_WORDS = 32
_MAX_TEXT_CHARS = 2000

_weights: WeakKeyDictionary[UpstreamTool, dict[str, float]] = WeakKeyDictionary()


def rank(tools: Sequence[UpstreamTool], query: str) -> list[UpstreamTool]:
    """The tools that match any word of `query`, best first."""
    words = list(dict.fromkeys(_words(query)))[:_MAX_QUERY_WORDS]
    indexed = [_index(tool) for tool in tools]
    vocabulary = set().union(*indexed)
    scores = [0.0] * len(tools)
    for word in words:
        longer = {each for each in vocabulary if each.startswith(word)}
        longer = longer if len(word) >= _MIN_PREFIX_CHARS else set()
        hits = {
            place: weights.get(word, _PREFIX_SHARE)
            for place, weights in enumerate(indexed)
            if word in weights or not longer.isdisjoint(weights)
        }
        for place, weight in hits.items():
            # As in BM25, a weight saturates, so that matching more words beats matching one well.
            scores[place] += math.log(1 + len(tools) / len(hits)) * weight / (weight + 1)
    exact = query.strip()
    for place, tool in enumerate(tools):
        if exact in (tool.name, tool.attribute, f"{tool.server}.{tool.name}"):
            scores[place] = math.inf
    matching = [place for place, score in enumerate(scores) if score]
    matching.sort(key=lambda place: (-scores[place], len(indexed[place])))
    return [tools[place] for place in matching]


def _index(tool: UpstreamTool) -> dict[str, float]:
    if tool not in _weights:
        about = (f"{each.name} {each.schema.get('description', '')}" for each in tool.parameters)
        weights: dict[str, float] = {}
        for text, weight in (
            (tool.name, _NAME_WEIGHT),
            (tool.server, _SERVER_WEIGHT),
            (tool.description, _TEXT_WEIGHT),
            (" ".join(about), _PARAMETER_WEIGHT),
        ):
            for word in set(_words(text)):
                weights[word] = weights.get(word, 0) + weight
        _weights[tool] = weights
    return _weights[tool]


def _words(text: str) -> list[str]:
    words = map(str.casefold, _WORD.findall(text[:_MAX_TEXT_CHARS]))
    return [_ENDING.sub("", word) for word in words if word not in _FILLER]
