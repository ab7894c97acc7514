"""Mails a second, beside the peers. Runs are interleaved, as a machine's speed drifts: only ratios count."""

from functools import partial
from statistics import median

from benchmarks import workload
from benchmarks.race import ARRAY, CONTENDERS, Course, Finish, postroom, race
from benchmarks.report import target

ARRAYS, SINGLES, POST_OFFICE, CELERY, BARE = CONTENDERS
TENANTS = 10_000


async def medians(title, entries, servers, rounds):
    finishes = {name: [] for name in entries}
    for _ in range(rounds):
        for name, (contender, course) in entries.items():
            finishes[name].append(await race(contender, servers, course))
    print(f"\n{title:<34}{'mails/s':>8}{'CPU ms/mail':>13}{'MiB':>6}   each run")
    rates = {}
    for name, runs in finishes.items():
        rates[name], cpu_ms, mib = Finish(*map(median, zip(*runs, strict=True)))
        each = " ".join(f"{run.rate:.0f}" for run in runs)
        print(f"{name:<34}{rates[name]:>8,.0f}{cpu_ms:>13.2f}{mib:>6.0f}   {each}", flush=True)
    return rates


async def instant(servers, rounds):
    entries = {name: (contender, Course()) for name, contender in CONTENDERS.items()}
    rates = await medians("Instant sink, 20 connections", entries, servers, rounds)
    target("arrays / the fastest peer", rates[ARRAYS] / max(rates[POST_OFFICE], rates[CELERY]), at_least=1.5)
    target("one by one / Celery", rates[SINGLES] / rates[CELERY], at_least=1)
    target("arrays / the bare loop", rates[ARRAYS] / rates[BARE], at_least=0.5)
    target("one by one / the bare loop", rates[SINGLES] / rates[BARE], at_least=0.3)


async def slow(servers, rounds):
    entries = {name: (contender, Course(delay=0.05, connections=100)) for name, contender in CONTENDERS.items()}
    rates = await medians("50 ms sink, 100 connections", entries, servers, rounds)
    target("arrays / the fastest peer", rates[ARRAYS] / max(rates[POST_OFFICE], rates[CELERY]), at_least=2)


async def scale(servers, rounds):
    entries = {
        "5,000 mails": (CONTENDERS[ARRAYS], Course()),
        "50,000 mails": (CONTENDERS[ARRAYS], Course(mails=50_000)),
        "5,000 after a million": (partial(postroom, ARRAY, stored=1_000_000), Course()),
    }
    base, many, after = (await medians("Postroom, arrays", entries, servers, rounds)).values()
    target("ten times the mails", many / base, at_least=0.9)
    target("a million already stored", after / base, at_least=0.9)


async def tenants(servers, rounds):
    """Each tenant gets two mails, so half of the mails are the first that the processes see of their tenant."""
    names, course = [workload.tenant(number) for number in range(TENANTS)], Course(mails=2 * TENANTS)
    senders = [{"name": name, "from": f"{name}@example.com"} for name in names]
    branded = {"tenants": [one | {"brand": one["name"]} for one in senders], "brands": [{"name": one} for one in names]}
    entries = {
        "no tenants": (CONTENDERS[ARRAYS], course),
        f"{TENANTS:,} tenants with a From": (partial(postroom, ARRAY, sections={"tenants": senders}), course),
        "each with its own brand too": (partial(postroom, ARRAY, sections=branded), course),
    }
    base, many, with_brands = (await medians("Postroom, arrays", entries, servers, rounds)).values()
    target("with tenants / without", many / base, at_least=0.95)
    target("with their brands / without", with_brands / base, at_least=0.9)
