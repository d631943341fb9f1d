import gc
import json
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

from betahat.api.cache.memory import Dataset, MemoryCache
from betahat.data.readers.json_table import table_from_json


class Model:
    def __init__(self, nbytes=0):
        self.nbytes = nbytes


def table_of(number):
    """About 90 kB."""
    return table_from_json(json.dumps({"x": [number + 0.5] * 10_000}).encode())


def test_the_least_recently_used_table_gives_way():
    cache, (first, second, third) = MemoryCache(200_000, 60), map(table_of, range(3))
    cache.keep("", Dataset(first))
    cache.keep("", Dataset(second))
    cache.find("", first.digest)
    cache.keep("", Dataset(third))
    assert [bool(cache.find("", table.digest)) for table in (first, second, third)] == [True, False, True]
    assert 160_000 < cache.sweep() <= 200_000


def test_a_table_too_large_evicts_nothing():
    cache, small = MemoryCache(50_000, 60), table_from_json(b'{"x": [1]}')
    assert cache.keep("", Dataset(small))
    assert not cache.keep("", Dataset(table_of(0)))
    assert cache.find("", small.digest)


def test_models_give_way_before_their_table():
    cache, table = MemoryCache(200_000, 60), table_of(0)
    cache.keep("", Dataset(table))
    for key, nbytes in (("old", 60_000), ("new", 60_000), ("huge", 500_000)):
        cache.keep_model("", table, key, Model(nbytes))
    assert [key for key in ("old", "new", "huge") if cache.find_model("", table, key)] == ["new"]
    assert cache.find("", table.digest)


def test_models_are_freed_with_their_table():
    for end in (lambda cache, table: cache.forget("", table.digest), lambda *_: time.sleep(0.25)):
        cache, table, model = MemoryCache(10**6, 0.2), table_of(0), Model()
        cache.keep("", Dataset(table))
        cache.keep_model("", table, "key", model)
        model = weakref.ref(model)
        assert model()
        end(cache, table)
        assert cache.sweep() == 0
        gc.collect()
        assert model() is None


def test_a_late_model_does_not_undo_a_deletion():
    cache, table = MemoryCache(10**6, 60), table_of(0)
    cache.keep("", Dataset(table))
    cache.forget("", table.digest)
    cache.keep_model("", table, "key", Model())
    assert cache.find("", table.digest) is None


def test_a_table_sent_again_is_held_once():
    cache, table = MemoryCache(10**6, 60), table_of(0)
    cache.keep("", Dataset(table))
    cache.keep("", Dataset(table_of(0)))
    assert cache.twin_of("", table_of(0)) is table
    assert cache.twin_of("another key", table_of(0)) is not table


def test_threads_keep_it_consistent():
    cache, tables = MemoryCache(400_000, 60), [table_of(number) for number in range(8)]

    def churn(seed):
        for table in random.Random(seed).choices(tables, k=2000):
            cache.keep("", Dataset(table))
            model = Model(1000)
            model.table = table
            cache.keep_model("", table, str(seed), model)
            found = cache.find_model("", table, "0")
            assert found is None or found.table is table
            cache.forget("", tables[seed].digest)
            assert cache.sweep() <= 400_000

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, range(8)))
    for table in tables:
        cache.forget("", table.digest)
    assert cache.sweep() == 0


def test_only_the_latest_small_tables_keep_their_models():
    cache, tables = MemoryCache(10**8, 60), [table_from_json(b'{"x": [%d]}' % number) for number in range(200)]
    large = table_from_json(json.dumps({"x": [0.5] * 20_000}).encode())
    for table in (large, *tables):
        cache.keep("", Dataset(table))
        cache.keep_model("", table, "fit", Model())
    assert [bool(cache.find_model("", table, "fit")) for table in (large, tables[0], tables[-1])] == [True, False, True]
    assert cache.find("", tables[0].digest)
