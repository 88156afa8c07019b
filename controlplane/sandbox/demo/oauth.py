"""An OAuth server for the nine health controllers to watch over, which an annotation can break."""

import threading
from contextlib import suppress

from controlplane.sandbox.demo.stage import Stage
from controlplane.sandbox.oauth import FAULTS, NAME, OAuthServer
from reconcilers.kube.errors import ApiError

_FAULT = "pilothouse.dev/demo-fault"


def serve(stage: Stage) -> None:
    api = stage.sandbox.api
    server = stage.stack.enter_context(OAuthServer(stage.sandbox, stage.sandbox.create_namespace("oauth")))
    control_plane = {
        "apiVersion": "pilothouse.dev/v1alpha1",
        "kind": "ControlPlane",
        "metadata": {"name": "cluster"},
    }
    api.apply({**control_plane, "spec": {"oauthServer": server.section}}, manager="demo-oauth")
    stage.flags["runcontrollers"].append("--feature-gates=OAuthServerHealth=true")
    stage.notes.append(
        f"Break the OAuth server with {', '.join(FAULTS)}, and repair it with none:\n"
        f"  kubectl -n oauth annotate --overwrite ingress {NAME} {_FAULT}=expired"
    )
    ended = threading.Event()

    def follow_the_annotation() -> None:
        fault = ""
        while not ended.wait(1):
            with suppress(ApiError):
                ingress = api.get("networking.k8s.io/v1/Ingress", NAME, server.namespace) or {"metadata": {}}
                if (wanted := ingress["metadata"].get("annotations", {}).get(_FAULT, "")) != fault:
                    server.suffer(fault := wanted)

    thread = threading.Thread(target=follow_the_annotation)
    thread.start()
    stage.stack.callback(thread.join)
    stage.stack.callback(ended.set)
