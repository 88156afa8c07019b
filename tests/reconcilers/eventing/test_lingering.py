"""The index of lingering routes, against a search of them all."""

import random

from reconcilers.api import Key
from reconcilers.eventing.targets.lingering import Lingering, LingeringRoutes

QUEUES = ("a", "b", "c", "ordered")


def test_a_queue_is_fed_by_exactly_the_routes_that_name_it():
    chance, routes = random.Random(1), LingeringRoutes()
    for end in range(500):
        key = Key("shop", chance.choice("wxyz"))
        if chance.random() < 0.4:
            routes.pop(key)
        else:
            routes.put(key, Lingering("shop/b", chance.choice("abc"), chance.choice(("", "ordered")), end))
        for queue in QUEUES:
            named = [each for each, route in routes if queue in (route.queue, route.order_queue)]
            assert sorted(routes.feeding(queue)) == sorted(named)
        assert routes.feeding("") == ()


def test_retiring_a_route_again_does_not_put_off_its_end_unless_its_queue_is_another():
    key, routes = Key("shop", "a"), LingeringRoutes()
    routes.put(key, Lingering("shop/b", "a", "", 10))
    routes.put(key, Lingering("shop/b", "a", "ordered", 20))
    assert routes.get(key) == Lingering("shop/b", "a", "ordered", 10)
    routes.put(key, Lingering("shop/b", "b", "", 30))
    assert routes.get(key).end == 30
