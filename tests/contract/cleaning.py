"""Deletes what one run has created. It goes by the IDs, so it also finds what a killed run left."""

import uuid
from contextlib import suppress

from reconcilers.alloydb.admin.client import CALL_SECONDS, CloudError, Mutation, open_client
from reconcilers.cloud.errors import GoogleError, Missing
from reconcilers.cloud.pubsub import message_type, open_pubsub
from reconcilers.cloud.rest import open_rest
from reconcilers.eventing.sources.gcp import methods
from tests.contract.target import until

# Something else has to end first, such as an operation, or the delete of a secondary.
_NOT_YET = ("ABORTED", "FAILED_PRECONDITION", "INVALID_ARGUMENT", "UNAVAILABLE", "NOT_FOUND")


async def clean_up(target, say):
    """Returns what went wrong. A failure in one service does not keep the other from being cleaned."""
    problems = []
    for clean in (
        [_clean_feeds] * bool(target.bucket) + [_clean_pubsub] + [_clean_alloydb] * bool(target.network)
    ):
        try:
            await clean(target, say)
        except (GoogleError, CloudError) as error:
            problems.append(str(error))
    return problems


async def _clean_feeds(target, say):
    async with open_rest(target.settings) as rest:
        for each in await rest.list(methods.LIST_NOTIFICATIONS, "items", target.bucket):
            if _is_ours(each["topic"], target.prefix):
                await rest.find(methods.DELETE_NOTIFICATION, target.bucket, each["id"])
                say(f"deleted the notification {each['id']} of {target.bucket}")
        if await rest.find(methods.DELETE_SINK, target.settings.project, f"{target.prefix}sink") is not None:
            say(f"deleted the log sink {target.prefix}sink")


async def _clean_pubsub(target, say):
    async with open_pubsub(target.settings) as pubsub:
        for noun in ("Subscription", "Topic"):
            for name in await listed(pubsub, noun, target.prefix):
                request = message_type(f"Delete{noun}Request")(**{noun.lower(): name})
                with suppress(Missing):
                    await pubsub.call(f"Delete{noun}", request, timeout=60, tries=5)
                say(f"deleted {name}")


async def listed(pubsub, noun, prefix, page_size=1000):
    """The names of the topics or subscriptions whose ID starts with `prefix`."""
    request, names = message_type(f"List{noun}sRequest")(project=pubsub.project, page_size=page_size), []
    while True:
        page = await pubsub.call(f"List{noun}s", request, timeout=60, tries=5)
        names += [each.name for each in getattr(page, f"{noun.lower()}s") if _is_ours(each.name, prefix)]
        if not page.next_page_token:
            return names
        request.page_token = page.next_page_token


async def _clean_alloydb(target, say):
    left = {}

    async def delete_what_is_left():
        found = [
            each
            for region in (1, 0)
            for noun in ("backup", "cluster")
            for each in await client.list_in(target.location(region), noun)
            if _is_ours(each.get("clusterName", each["name"]), target.prefix)
        ]
        for name in left.keys() - {each["name"] for each in found}:
            del left[name]
            say(f"deleted {name}")
        for each in found:
            name = each["name"]
            left[name] = "it is being deleted"
            if each["state"] != "DELETING":
                options = {"force": True} if "/clusters/" in name else {}
                try:
                    await client.send(
                        Mutation("delete", name, options=options), str(uuid.uuid4()), CALL_SECONDS
                    )
                except CloudError as error:
                    if error.code not in _NOT_YET:
                        raise
                    left[name] = str(error)
        return not found

    async with open_client(target.settings) as client:
        try:
            await until(delete_what_is_left, target.long_seconds)
        except TimeoutError:
            raise CloudError("DEADLINE_EXCEEDED", f"these are still there: {left}") from None


def _is_ours(name, prefix):
    return name.rpartition("/")[2].startswith(prefix)
