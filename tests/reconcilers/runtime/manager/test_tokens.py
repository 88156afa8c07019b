from reconcilers.kube.client import connect
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.tokens import AccountToken


async def who_am_i(client):
    body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return (
        await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=body)
    ).decode()


async def test_token_is_renewed_at_four_fifths_of_its_life(sandbox, namespace):
    now = [0.0]
    async with connect(str(sandbox.kubeconfig)) as client:
        token = AccountToken(client, Key(namespace, "a-controller"), lambda: now[0])
        assert f"system:serviceaccount:{namespace}:a-controller" in await who_am_i(
            client.derive(credentials=token)
        )
        first = await token.header()
        for now[0], renewed in ((2800, False), (2900, True)):
            await token.renew_if_due()
            assert (await token.header() != first) is renewed


async def test_token_of_a_deleted_account_is_replaced_on_the_first_refusal(sandbox, namespace):
    now = [0.0]
    async with connect(str(sandbox.kubeconfig)) as client:
        token = AccountToken(client, Key(namespace, "a-controller"), lambda: now[0])
        first = await token.header()
        sandbox.api.delete("ServiceAccount", "a-controller", namespace)
        now[0] = 60
        # The API server takes a moment to learn of the deletion. Until then the old token works.
        while await token.header() == first:
            assert "a-controller" in await who_am_i(client.derive(credentials=token))
        assert sandbox.api.get("ServiceAccount", "a-controller", namespace)
