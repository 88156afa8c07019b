"""Plug-ins that offer a whole Feature, and plug-ins that cannot be loaded."""

import json

import pytest
import yaml

from controlplane.sandbox.process import Command, free_port
from controlplane.sandbox.sandbox import KubectlFailed

PLUGIN = """
from pathlib import Path
from typing import ClassVar
from reconcilers import api

class Widget(api.Object, frozen=True):
    KIND: ClassVar[api.Kind] = api.Kind("example.com", "v1", "Widget", "widgets", crd="generated")
    status: api.Status = api.Status()

async def reconcile(ctx, widget):
    pass

async def check(client, settings):
    yield api.Finding("warning", f"no widgets near {settings.namespace}", "make one")

class Plan:
    sound = True
    def __init__(self, documents):
        self.lines = lambda: [f"{len(documents)} documents seen by widgets"]

async def plan(client, settings, documents, namespace):
    return Plan(documents)

WIDGET = api.Descriptor(
    name="widget-controller", summary="Widgets.", kind=Widget, reconcile=reconcile,
    gates=(api.Gate("Widgets", api.Stage.BETA, "Widgets."),),
    admission=api.Admission(kind=Widget, validate=lambda review: ()),
)
PRESS = api.Workload(
    role="press", command="runpress", installed_with=WIDGET, cpu="1", memory_mib=64,
    memory_limit_mib=lambda settings: 128, drain_seconds=lambda settings: 1,
    grants=(api.Grant(Widget.KIND, ("list",)),),
)
FEATURE = api.Feature(
    name="widgets", descriptors=(WIDGET,), workloads=(PRESS,), checks=(api.Check("widgets", check),),
    planner=plan, alerts=Path(__file__).with_name("alerts.yaml"),
)
"""
FLAGS = (
    "--controllers=operator-status-controller,widget-controller",
    "--feature-gates=Widgets=true",
    "--cloud-provider=none",
)


def install(folder, source):
    """The environment in which the plug-in `widgets` is installed, with this source."""
    info = folder / "widgets-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: widgets\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pilothouse.controllers]\nwidgets = widgets:FEATURE\n")
    (folder / "widgets.py").write_text(source)
    (folder / "alerts.yaml").write_text("groups: [{name: widgets, rules: []}]")
    return {"PYTHONPATH": str(folder)}


def run(folder, env, *args):
    command = Command(args, folder / f"{free_port()}.log", env)
    return command.wait(), command.log


@pytest.fixture(scope="module")
def working(tmp_path_factory):
    return install(tmp_path_factory.mktemp("working"), PLUGIN)


@pytest.fixture(scope="module")
def documents(working, tmp_path_factory):
    _, text = run(tmp_path_factory.mktemp("logs"), working, "manifests", "--skip-crds=none", *FLAGS)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


@pytest.fixture(scope="module")
def cluster(documents, module_new_sandbox):
    return module_new_sandbox(extra_crds=[documents["CustomResourceDefinition", "widgets.example.com"]])


def test_a_features_workload_and_alerts_are_installed_and_a_disabled_features_are_not(documents):
    kinds = {kind for kind, name in documents if name == "pilothouse-press"}
    assert {"Deployment", "Service", "ClusterRole", "NetworkPolicy", "HorizontalPodAutoscaler"} <= kinds
    assert not [key for key in documents if key[1] == "pilothouse-broker"]
    rules = yaml.safe_load(documents["ConfigMap", "pilothouse-alerts"]["data"]["alerts.yaml"])
    assert [each["name"] for each in rules["groups"]] == [
        "pilothouse-manager",
        "pilothouse-webhook",
        "widgets",
    ]


def test_a_features_check_and_planner_are_run(cluster, working, tmp_path):
    env = {**cluster.env, **working}
    _, text = run(tmp_path, env, "doctor", "--checks=widgets", *FLAGS)
    assert "no widgets near pilothouse-system" in text and "Fix: make one" in text
    (tmp_path / "w.yaml").write_text("{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}")
    assert "1 documents seen by widgets" in run(tmp_path, env, "plan", "-f", str(tmp_path / "w.yaml"))[1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit('no licence')", "no licence"),
        ("FEATURE = 3", "it must be a Feature"),
        ("from reconcilers.eventing.broker import BROKER as FEATURE", "is declared 2 times"),
    ],
)
def test_a_broken_plugin_is_a_failed_controller_and_its_flags_are_tolerated(tmp_path, source, cause):
    code, text = run(tmp_path, install(tmp_path, source), "controllers", "-o", "json", *FLAGS)
    states = {each["name"]: each for each in json.loads(text)["controllers"]}
    assert code == 0 and states["operator-status-controller"]["state"] == "Running"
    failed = states["plugin-widgets-controller"]
    assert failed["state"] == "Failed" and "widgets = widgets:FEATURE" in failed["reason"]
    assert cause in failed["reason"]


@pytest.mark.slow
def test_a_broken_plugin_keeps_its_conditions_and_rules_until_it_is_uninstalled(
    cluster, working, manage, eventually, tmp_path
):
    def start(env, flags=FLAGS):
        address = f"127.0.0.1:{free_port()}"
        options = {"sandbox": cluster, "env": env}
        webhook = manage("runwebhook", f"--address={address}", f"--url=https://{address}", *flags, **options)
        eventually(lambda: all(address in each["clientConfig"]["url"] for each in webhooks()) and webhooks())
        return webhook, manage(
            "runcontrollers", "--address=127.0.0.1:0", "--leader-elect=false", *flags, **options
        )

    def stop(processes):
        for each in processes:
            each.stop()

    def get(kind):
        return json.loads(cluster.kubectl("get", kind, "-o", "json"))["items"]

    def webhooks():
        kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
        return [webhook for each in get(kinds) for webhook in each["webhooks"]]

    def admitted():
        return {rule["resources"][0] for each in webhooks() for rule in each["rules"]}

    def conditions():
        found = [each.get("status", {}).get("conditions", []) for each in get("controlplanes")]
        return {condition["type"]: condition for each in found for condition in each}

    processes = start(working)
    eventually(lambda: "WidgetControllerDegraded" in conditions())
    stop(processes)

    processes = start(install(tmp_path, "import no_such_module"))
    eventually(
        lambda: "no_such_module" in conditions().get("PluginWidgetsControllerDegraded", {}).get("message", "")
    )
    # The roll-up names the stand-in only after the pass that would have cleared the plug-in's condition.
    cluster.kubectl(
        "patch", "controlplane/cluster", "--type=merge", "-p", '{"spec":{"inertia":{"degradedSeconds":0}}}'
    )
    eventually(lambda: "no_such_module" in conditions()["Degraded"].get("message", ""))
    assert "WidgetControllerDegraded" in conditions() and "widgets" in admitted()
    with pytest.raises(KubectlFailed, match="repair the plug-in"):
        cluster.kubectl(
            "create", "-f", "-", stdin="apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a}"
        )
    stop(processes)

    start({}, ("--controllers=operator-status-controller",))
    eventually(
        lambda: not [type for type in conditions() if "Widget" in type] and "widgets" not in admitted()
    )
