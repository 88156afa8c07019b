"""The admission webhook, which all that the demo applies goes through."""

from controlplane.sandbox.demo.stage import Stage
from controlplane.sandbox.process import free_port


def start(stage: Stage) -> None:
    address = f"127.0.0.1:{free_port()}"
    stage.start("runwebhook", f"--address={address}", f"--url=https://{address}").wait_for("ready")
