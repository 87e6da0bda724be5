import asyncio
import time

import pytest

from allroads.state import StoreError


async def test_changes_by_several_processes_are_never_lost(url, started):
    stores = [await started(url) for _ in range(3)]

    async def count(store):
        for _ in range(30):
            await store.change_document("owner", "count", lambda old: b"%d" % (int(old or 0) + 1))

    await asyncio.gather(*map(count, stores))
    assert await stores[0].documents("owner", "count") == {"count": b"90"}


async def test_documents_are_found_by_owner_and_the_start_of_their_name(url, started):
    store = await started(url)
    await store.write_documents("one", {"case 1": b"a", "case 2": "é".encode(), "plan": b"c"})
    await store.write_documents("other", {"case 1": b"d"})
    assert await store.documents("one", "case ") == {"case 1": b"a", "case 2": "é".encode()}
    assert await store.documents("none", "") == {}


async def test_a_store_that_is_down_says_so(redis_server, started):
    store = await started(redis_server.url)
    redis_server.stop()
    with pytest.raises(StoreError):
        await store.change_document("owner", "count", lambda _: b"1")


async def test_documents_outlast_a_year_with_no_change(url, started, monkeypatch):
    store = await started(url)
    await store.write_documents("old", {"case": b"a"})
    later = time.time() + 365 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    await store.change_document("new", "count", lambda _: b"1")
    assert await store.documents("old", "") == {"case": b"a"}


async def test_redis_gives_up_the_expiry_that_an_earlier_release_set(redis_server, started):
    redis_server.command("HSETNX", key := "allroads:documents:old", "case", "a")
    redis_server.command("EXPIRE", key, 1000)
    await (await started(redis_server.url)).change_document("old", "count", lambda _: b"1")
    assert redis_server.command("TTL", key) == -1
