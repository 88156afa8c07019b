"""`doctor` and `make verify-cloud`, signed in to the sandbox's emulators."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from controlplane.sandbox.waiting import eventually
from tests.contract.target import UNUSED_API
from tests.production.signed_in.documented import permissions, roles

ROOT = Path(__file__).parents[3]


@pytest.fixture
def doctor(run):
    def doctor(env, *flags):
        code, output = run(env, "doctor", "--checks=google-manager,google-broker", "-o", "json", *flags)
        findings = json.JSONDecoder().raw_decode(output)[0]["findings"]
        assert code == any(each["result"] == "failed" for each in findings)
        return [f"{each['result']}: {each['message']}. Fix: {each['fix']}" for each in findings]

    return doctor


def test_doctor_impersonates_each_account_once_it_may(cloud, account, doctor):
    admin, manager, broker = (
        account(),
        account(roles("pilothouse-manager")),
        account(roles("pilothouse-broker")),
    )
    flags = (f"--google-service-account={manager}", f"--broker-google-service-account={broker}")
    cloud.let_impersonate(admin, manager)
    first, second = doctor(cloud.key_file(admin), *flags)
    assert first.startswith(f"ok: {manager} has all {len(permissions('manager'))} permissions")
    assert second.startswith("failed") and f"roles/iam.serviceAccountTokenCreator on {broker}" in second
    cloud.let_impersonate(admin, broker)
    assert doctor(cloud.key_file(admin), *flags)[1].startswith(f"ok: {broker} has all 2 permissions")


def test_doctor_in_a_pod_names_its_account_and_what_that_lacks(cloud, account, doctor):
    manager, _ = doctor(cloud.workload_identity(account(permissions("manager", "pubsub", "alloydb"))))
    assert manager.startswith("warning") and "monitoring.timeSeries.list" in manager
    email = account({"pubsub.topics.publish"})
    _, broker = doctor(cloud.workload_identity(email))
    assert broker.startswith("failed") and "needs pubsub.subscriptions.consume in" in broker
    assert broker.endswith(f"--member=serviceAccount:{email} --role=roles/pubsub.subscriber")


def test_doctor_in_a_pod_names_the_binding_that_is_missing(cloud, doctor, sandbox):
    _, broker = doctor(cloud.env)
    member = f"{sandbox.project}.svc.id.goog[pilothouse-system/pilothouse-broker]"
    assert (
        broker.startswith("failed: cannot sign in") and f"{member} roles/iam.workloadIdentityUser" in broker
    )


@pytest.fixture
def verify(cloud, account, sandbox):
    """Starts what `make verify-cloud` starts, in a project that holds a topic and a cluster of someone else's."""
    project, started = f"scratch-{os.urandom(4).hex()}", []
    cloud.accounts.grant(email := account(), f"projects/{project}", roles("pilothouse-manager"))
    env = os.environ | cloud.key_file(email)
    others = [
        f"projects/{project}/topics/pilothouse-verify-00000000-x",
        f"projects/{project}/locations/us-central1/clusters/db",
    ]
    sandbox.pubsub.create_topic(others[0])
    sandbox.pubsub.disabled_apis.add(UNUSED_API)
    sandbox.alloydb.seed(others[1], network=f"projects/{project}/global/networks/default")

    def verify(*flags):
        argv = [sys.executable, "-m", "tests.contract.verify", f"--project={project}", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(argv, cwd=ROOT, env=env, text=True, **pipes))
        return started[-1]

    def made():
        with sandbox.pubsub.lock, sandbox.alloydb.lock:
            names = {*sandbox.pubsub.topics, *sandbox.pubsub.subscriptions, *sandbox.alloydb.resources}
        assert names >= set(others)
        return {each for each in names if f"/{project}/" in each} - set(others)

    verify.project, verify.account, verify.made = project, email, made
    yield verify
    for process in started:
        process.kill()
        process.communicate()


def test_verify_says_what_it_would_make_and_without_consent_does_not_even_sign_in(cloud, verify):
    process = verify("--network=default")
    output, _ = process.communicate("yes\n", timeout=120)
    assert process.returncode == 1 and "Google charges" in output and "Nothing was created." in output, output
    assert verify.account not in cloud.accounts.issued


def test_verify_passes_and_leaves_nothing(cloud, verify, sandbox):
    def polled_the_instance():
        with sandbox.alloydb.lock:
            methods = [method for method, subject in sandbox.alloydb.history if verify.project in subject]
        return "CreateInstance" in methods and "GetOperation" in methods[methods.index("CreateInstance") :]

    sandbox.rest.create_bucket(verify.project)
    sandbox.rest.jobs[f"projects/{verify.project}/locations/us-central1/jobs/nightly"] = {}
    for project in (verify.project, sandbox.project):
        cloud.accounts.grant(
            verify.account, f"projects/{project}", permissions("sources") | permissions("doctor")
        )
    process = verify("--network=default", f"--bucket={verify.project}")
    # The suite counts on an instance that takes long enough for it to be seen in the making.
    with sandbox.alloydb.hold("/instances/main"):
        process.stdin.write(f"{verify.project}\n")
        process.stdin.flush()
        eventually(polled_the_instance, 120)
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 0 and "skipped" not in output and output.endswith("Nothing is left.\n"), (
        output
    )
    assert verify.made() == set()


def test_verify_cleans_up_after_ctrl_c_and_a_killed_run_is_cleaned_by_its_command(verify, sandbox):
    with sandbox.pubsub.delay("Publish", 120, matching=verify.project):
        for number in (signal.SIGINT, signal.SIGKILL):
            before = sandbox.pubsub.count("Publish", verify.project)
            process = verify("--yes")
            eventually(lambda before=before: sandbox.pubsub.count("Publish", verify.project) > before, 120)
            process.send_signal(number)
            output, _ = process.communicate(timeout=120)
            assert process.returncode != 0 and bool(verify.made()) == (number == signal.SIGKILL), output
    flag = re.search("ARGS=(--clean-up=.*)", output)[1]
    with sandbox.pubsub.fail("DeleteTopic", "PERMISSION_DENIED", matching=verify.project):
        output, _ = (process := verify(flag)).communicate(timeout=120)
        assert process.returncode == 1 and "Something may be left" in output, output
    assert verify(flag).wait(120) == 0 and verify.made() == set()
