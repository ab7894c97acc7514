import asyncio

from postroom_core.runtime.byte_limit import ByteLimit
from tests.support.waiting import until

MIB = 1024 * 1024


def test_an_owner_gets_half_of_the_room_and_smaller_items_have_room_of_their_own():
    limit = ByteLimit(8 * MIB)
    assert [limit.try_take(owner, 2 * MIB) for owner in "aaabbc"] == [True, True, False, True, True, False]
    assert (limit.try_take("a", MIB), limit.try_take("a", 1000)) == (True, True)


async def test_a_large_item_is_not_overtaken_and_a_waiter_that_gives_up_holds_nothing():
    limit, admitted = ByteLimit(8 * MIB), []

    async def hold(owner, size):
        async with limit.hold(owner, size):
            admitted.append(owner)

    async with limit.hold("first", 2 * MIB):
        quitter, *others = (
            asyncio.create_task(hold(owner, size * MIB)) for owner, size in [("quitter", 7), ("huge", 16), ("later", 2)]
        )
        await until(lambda: len(limit._waiting) == 3)
        quitter.cancel()
        await asyncio.wait([quitter])
    await asyncio.gather(*others)
    assert admitted == ["huge", "later"]
    assert limit.try_take("last", 16 * MIB)
