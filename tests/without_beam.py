"""Runs a graph's own steps one after another, for tests of layouts and formats, to which a Beam job adds nothing.

Beam takes a quarter of a second for any graph, and a tiny build's steps take a tenth of that. A build that asks for
more than one worker still runs on Beam. `pipelines/test_rebuilding.py` shows that both ways write the same dataset.
"""

import pickle
from collections import defaultdict, namedtuple
from types import SimpleNamespace
from unittest import mock

import pytest

from voxelbeam.transforms.steps import wiring

Tagged = namedtuple("Tagged", "tag value")


class Elements(list):
    pipeline = None


class Transform:
    def __init__(self, apply):
        self._apply = apply

    def __rrshift__(self, label):
        return self

    def __ror__(self, inputs):
        return self._apply(inputs)


class FlatMap(Transform):
    def __init__(self, function, *arguments):
        super().__init__(lambda inputs: Elements(out for one in inputs for out in function(one, *arguments)))

    def with_outputs(self, *tags, main):
        def sort_out(inputs):
            outputs = {tag: Elements() for tag in (main, *tags)}
            for output in inputs | self:
                tag, value = output if isinstance(output, Tagged) else (main, output)
                outputs[tag].append(value)
            return SimpleNamespace(**outputs)

        return Transform(sort_out)


def _grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(pickle.loads(pickle.dumps(value)))  # As it travels between workers.
    return Elements(groups.items())


def _only(values):
    (value,) = values
    return value


_PLAIN = SimpleNamespace(
    Impulse=lambda: Transform(lambda _: Elements([b""])),
    FlatMap=FlatMap,
    Flatten=lambda: Transform(lambda inputs: Elements(one for part in inputs for one in part)),
    GroupByKey=lambda: Transform(_grouped),
    CombinePerKey=lambda add, *arguments: Transform(
        lambda pairs: Elements((key, add(values, *arguments)) for key, values in _grouped(pairs))
    ),
    ptransform_fn=lambda expand: lambda *arguments: Transform(lambda inputs: expand(inputs, *arguments)),
    pvalue=SimpleNamespace(TaggedOutput=Tagged, AsSingleton=_only, AsDict=dict),
    metrics=mock.Mock(),
)


@pytest.fixture
def without_beam(monkeypatch):
    from voxelbeam.pipelines import run, runners

    on_beam = runners.run_locally

    def run_locally(expand, options, workers):
        if workers > 1:
            return on_beam(expand, options, workers)
        with mock.patch.object(wiring, "_beam", lambda: _PLAIN):
            return expand(None)

    monkeypatch.setattr(runners, "run_locally", run_locally)
    for module in (run, runners.local):
        monkeypatch.setattr(module, "usable_cores", lambda: 1)
