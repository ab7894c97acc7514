from tests.support.console import dispatch
from tests.support.scene import park


async def test_health_data_shows_only_where_an_admin_reads_the_body(harness, sink, canary, api, runtime):
    await harness.configure(providers=[sink.provider(phi_allowed=True)], templates=[canary.template])
    admin = await api.client("admin")
    id = canary.watch(await admin.post("/emails", json=canary.command())).json()["message_id"]
    await dispatch(runtime)
    await park(harness, text=canary.value)
    assert canary.shows_in(await admin.get(f"/emails/{id}/body"))

    for command in (canary.command(to="nonsense"), canary.command(variables={"diagnosis": [canary.value]})):
        assert canary.watch(await admin.post("/emails", json=command)).status_code == 422
    canary.watch(await admin.post("/emails?dry_run=true", json=canary.command()))
    canary.watch(await admin.post("/emails", content=f'{{"text": "{canary.value}'))
    canary.watch(await admin.post("/suppressions", json={"address": [canary.value]}))
    canary.watch(await admin.get("/emails", params={"since": canary.value}))
    canary.watch(await admin.post(f"/emails/{id}/resend"))
    lists = "emails refusals parked audit statistics readiness providers templates/lab_result suppressions/export"
    for path in (f"emails/{id}", *lists.split()):
        assert canary.watch(await admin.get(f"/{path}")).status_code == 200
    assert await canary.sightings() == []
