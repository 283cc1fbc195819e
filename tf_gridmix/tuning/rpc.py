"""Calling a `PersistentOracle` from another process, as JSON over gRPC.

Each request carries an HMAC of its content under a shared token, so the token itself is never sent.
"""

import functools
import hmac
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from .oracle import PersistentOracle

SERVICE_NAME = "tf_gridmix.Oracle"
METHOD_NAMES = ("create_trial", "record_heartbeat", "report_result")
CHIEF_TIMEOUT_SECONDS = 120
TOKEN_VARIABLE = "TF_GRIDMIX_TOKEN"
MIN_TOKEN_LENGTH = 16
_SIGNATURE_KEY = "signature-bin"


def read_token() -> str:
    """Return the token from the environment, which unlike an argument is hidden from other users."""
    if len(token := os.environ.get(TOKEN_VARIABLE, "").strip()) < MIN_TOKEN_LENGTH:
        raise ValueError(
            f"`listen` and `chief` require {TOKEN_VARIABLE} to hold the same secret, of at least "
            f"{MIN_TOKEN_LENGTH} characters, on every machine. Generate one with: openssl rand -hex 16"
        )
    return token


def _sign_request(token: str, method_name: str, request: bytes) -> bytes:
    return hmac.digest(token.encode(), f"{method_name} ".encode() + request, "sha256")


def start_server(oracle: PersistentOracle, listen: str, token: str) -> tuple[grpc.Server, str]:
    """Serve `oracle` on `listen`, and return the server and its `HOST:PORT`. Port 0 selects a free one."""

    def handle_request(method_name: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        signature = dict(context.invocation_metadata()).get(_SIGNATURE_KEY, b"")
        if not hmac.compare_digest(signature, _sign_request(token, method_name, request)):
            context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "The request is not signed with the chief's token."
            )
        return json.dumps(getattr(oracle, method_name)(*json.loads(request))).encode()

    handlers = {
        name: grpc.unary_unary_rpc_method_handler(functools.partial(handle_request, name))
        for name in METHOD_NAMES
    }
    server = grpc.server(
        ThreadPoolExecutor(4),
        [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)],
        options=[("grpc.so_reuseport", 0)],
    )
    try:
        port = server.add_insecure_port(listen)
    except RuntimeError:
        raise ValueError(f"Cannot listen on {listen}. Give HOST:PORT, with this machine's address.") from None
    server.start()
    return server, f"{listen.rpartition(':')[0]}:{port}"


class RemoteOracle:
    """A proxy for the `PersistentOracle` of the chief at `address`."""

    def __init__(self, address: str, token: str) -> None:
        self._address, self._token = address, token
        self._channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])

    def create_trial(self, worker_id: str, settings_hash: str) -> dict[str, Any]:
        return self._send_request("create_trial", worker_id, settings_hash)

    def record_heartbeat(self, trial_id: str) -> None:
        self._send_request("record_heartbeat", trial_id)

    def report_result(self, trial_id: str, score: float | None, details: dict[str, Any]) -> None:
        self._send_request("report_result", trial_id, score, details)

    def _send_request(self, method_name: str, *arguments: Any) -> Any:
        method = self._channel.unary_unary(f"/{SERVICE_NAME}/{method_name}")
        request = json.dumps(arguments).encode()
        metadata = [(_SIGNATURE_KEY, _sign_request(self._token, method_name, request))]
        try:
            response = method(request, CHIEF_TIMEOUT_SECONDS, metadata, wait_for_ready=True)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise PermissionError(f"The chief at {self._address} has another {TOKEN_VARIABLE}.") from None
            raise ConnectionError(
                f"The request to the chief at {self._address} failed with {error.code().name}."
            ) from error
        return json.loads(response)
