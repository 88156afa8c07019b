"""Puts the accounts, the fronts and the issuers together, and hands out environments that sign in to them.

Each API is served with TLS, and every call needs a token and the permission that Google documents for it. There are no
IAM conditions, deny policies or quota projects. Run tests that use it under `controlplane.sandbox.isolation`.
"""

import json
import ssl
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.isolation import METADATA_ADDRESS, METADATA_VARIABLES, require_isolation
from controlplane.sandbox.sandbox import Sandbox
from reconcilers.cloud import endpoints
from tests.sandbox.iam.accounts import Accounts
from tests.sandbox.iam.front import Front, guarded, resource_manager
from tests.sandbox.iam.issuers import MetadataServer, TokenServer
from tests.sandbox.iam.permissions import Need


class SignedInCloud:
    """A context manager, which works only under `controlplane.sandbox.isolation`.

    The emulators keep their plain ports and their controls. A command that gets one of the environments from here
    reaches the same state as it would reach Google's.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        require_isolation()
        self.accounts = Accounts()
        # By account.
        self.metadata_servers: dict[str, MetadataServer] = {}
        self._sandbox = sandbox
        self._directory = sandbox.directory / "google"
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        authority = Authority()
        pair, ca = authority.issue("127.0.0.1"), self._write("ca.crt", authority.pem)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._write("server.pem", pair["tls.crt"] + pair["tls.key"]))
        with self._stack as stack:
            port = int(METADATA_ADDRESS.rpartition(":")[2])
            stack.enter_context(MetadataServer(self.accounts, self._sandbox.project, port=port))
            self.token_server = stack.enter_context(TokenServer(self.accounts, tls))
            # The endpoints and the CA, with no identity: that of a pod whose binding is missing.
            self.env = {
                **self._start_fronts(pair),
                endpoints.IAM_CREDENTIALS_ENDPOINT.name: self.token_server.address,
                endpoints.PUBSUB.emulator.name: "",
                endpoints.ALLOYDB.emulator.name: "",
                endpoints.REST_EMULATOR.name: "",
                **self._start_rest(tls),
                "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": ca,
                "REQUESTS_CA_BUNDLE": ca,
            }
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def account(self, name: str, granted: Iterable[str] = ()) -> str:
        """The email of a service account that has these roles and permissions in the sandbox's project."""
        email = f"{name}@{self._sandbox.project}.iam.gserviceaccount.com"
        self.accounts.grant(email, f"projects/{self._sandbox.project}", granted)
        return email

    def workload_identity(self, account: str) -> dict[str, str]:
        if account not in self.metadata_servers:
            server = MetadataServer(self.accounts, self._sandbox.project, account)
            self.metadata_servers[account] = self._stack.enter_context(server)
        return self.env | dict.fromkeys(METADATA_VARIABLES, self.metadata_servers[account].address)

    def key_file(self, account: str) -> dict[str, str]:
        return self._credentials_file(account, self.token_server.new_key(account, self._sandbox.project))

    def impersonation(self, caller: str, account: str) -> dict[str, str]:
        """Signs in with a key of `caller`, and then acts as `account`. See `let_impersonate`."""
        content = {
            "type": "impersonated_service_account",
            "source_credentials": self.token_server.new_key(caller, self._sandbox.project),
            "service_account_impersonation_url": self.token_server.impersonation_url(account),
        }
        return self._credentials_file(f"{caller}-as-{account}", content)

    def let_impersonate(self, caller: str, account: str) -> None:
        resource = f"projects/-/serviceAccounts/{account}"
        self.accounts.grant(caller, resource, ["roles/iam.serviceAccountTokenCreator"])

    def _start_fronts(self, pair: Mapping[str, str]) -> dict[str, str]:
        """Each API has a port of its own, so that a call to the wrong endpoint fails."""
        accounts, pubsub = self.accounts, self._sandbox.pubsub
        served = {
            endpoints.PUBSUB.endpoint: guarded(
                accounts, "pubsub", pubsub.handlers("google.pubsub.") | pubsub.handlers("google.iam.")
            ),
            endpoints.MONITORING.endpoint: guarded(
                accounts, "monitoring", pubsub.handlers("google.monitoring.")
            ),
            endpoints.ALLOYDB.endpoint: guarded(accounts, "alloydb", self._sandbox.alloydb.handlers()),
            endpoints.RESOURCE_MANAGER_ENDPOINT: resource_manager(accounts),
            endpoints.SERVICE_USAGE_ENDPOINT: pubsub.handlers("google.api.serviceusage."),
        }
        return {
            setting.name: self._stack.enter_context(Front(handlers, pair)).address
            for setting, handlers in served.items()
        }

    def _start_rest(self, tls: ssl.SSLContext) -> dict[str, str]:
        """Every bucket and log sink counts as one of the sandbox's project."""

        def check(permission: str, authorization: str) -> None:
            need = Need(permission, f"projects/{self._sandbox.project}")
            self.accounts.authorize(self.accounts.authenticate(authorization), need)

        server = self._stack.enter_context(self._sandbox.rest.listen(0, check, tls))
        self._stack.callback(server.shutdown)
        apis = (endpoints.STORAGE, endpoints.LOGGING, endpoints.SCHEDULER)
        return {each.endpoint.name: f"127.0.0.1:{server.server_port}" for each in apis}

    def _credentials_file(self, name: str, content: Mapping[str, Any]) -> dict[str, str]:
        return self.env | {"GOOGLE_APPLICATION_CREDENTIALS": self._write(f"{name}.json", json.dumps(content))}

    def _write(self, name: str, text: str) -> str:
        (self._directory / name).write_text(text)
        return str(self._directory / name)
