"""Async functions and generators do their work after the call, so they cannot be measured."""

import asyncio

import pytest

import heurcache as hc


async def waits(n):
    return n


async def streams(n):
    yield n


def counts(n):
    yield from range(n)


def test_an_async_operator_is_refused_with_what_is_supported():
    with pytest.raises(TypeError, match=r"waits is an async function.*must be plain functions"):
        hc.operator(waits)


def test_a_generator_serves_every_call_and_is_not_measured():
    hc.configure(mode="tune")
    with pytest.warns(hc.HeurcacheWarning, match=r"counts is a generator.*serves every call"):
        op = hc.operator(counts)
    op.algorithm(name="eager")(lambda n: iter(range(n)))
    assert list(op(9)) == list(range(9))
    assert op.explain(9).chosen == "reference"
    assert "is a generator" in op.tune(9).note


def test_an_async_generator_still_works_as_an_operator():
    with pytest.warns(hc.HeurcacheWarning, match="streams is an async generator"):
        op = hc.operator(streams)

    async def collect():
        return [item async for item in op(5)]

    assert asyncio.run(collect()) == [5]


@pytest.mark.parametrize("function", [waits, streams, counts])
def test_such_an_algorithm_gets_the_same_explanation(function):
    op = hc.operator(name="plain")(lambda n: n)
    with pytest.warns(hc.HeurcacheWarning, match=f"plain.algorithm: {function.__name__} is a"):
        op.algorithm(function)
    assert op(3) == 3
