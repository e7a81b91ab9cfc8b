"""A real Vault, set up for workloads as Nomad's manual has it."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from .lab import CACHE, LOOPBACK, Lab, free_port, request, until

ROLE = "workloads"
POLICY = """
path "secret/*" { capabilities = ["read", "list"] }
path "pki/issue/*" { capabilities = ["update"] }
"""


class Vault:
    def __init__(self, lab: Lab) -> None:
        self._port, self._token = free_port(), secrets.token_hex()
        self.address = f"http://{LOOPBACK}:{self._port}"
        lab.start(
            "vault",
            CACHE / "vault/bin/vault",
            "server",
            "-dev",
            "-dev-no-store-token",
            f"-dev-root-token-id={self._token}",
            f"-dev-listen-address={LOOPBACK}:{self._port}",
        )

    def _send(self, method: str, path: str, body: object = None) -> Any:
        answer = request(
            self._port, method, f"/v1/{path}", body, X_Vault_Token=self._token
        )
        return json.loads(answer) if answer else True

    def trust(self, port: int) -> None:
        """Take the tokens that the server at this port signs."""
        until("Vault", lambda: self._send("GET", "secret/config"))
        self._send("POST", "sys/auth/jwt-nomad", {"type": "jwt"})
        self._send("PUT", f"sys/policies/acl/{ROLE}", {"policy": POLICY})
        config = {
            "jwks_url": f"http://{LOOPBACK}:{port}/.well-known/jwks.json",
            "jwt_supported_algs": ["RS256", "EdDSA"],
            "default_role": ROLE,
        }
        until("the keys", lambda: self._send("POST", "auth/jwt-nomad/config", config))
        claims = ["nomad_namespace", "nomad_job_id", "nomad_task"]
        role = {
            "role_type": "jwt",
            "bound_audiences": ["vault.io"],
            "user_claim": "/nomad_job_id",
            "user_claim_json_pointer": True,
            "claim_mappings": {claim: claim for claim in claims},
            "token_type": "service",
            "token_policies": [ROLE],
            "token_period": "30m",
        }
        self._send("POST", f"auth/jwt-nomad/role/{ROLE}", role)

    def put(self, path: str, items: Mapping[str, str]) -> None:
        body = {"data": dict(items)}
        until("the store", lambda: self._send("POST", f"secret/data/{path}", body))

    def issue_certificates(self) -> None:
        """At pki/issue/any."""
        self._send("POST", "sys/mounts/pki", {"type": "pki"})
        root = {"common_name": "root", "key_type": "ec", "ttl": "48h"}
        self._send("POST", "pki/root/generate/internal", root)
        role = {"allow_any_name": True, "key_type": "ec", "ttl": "1h"}
        self._send("POST", "pki/roles/any", role)
