"""A CSI plugin whose volumes are folders, and which holds its caller to the specification.

Usage: plugin.py STORE NODE [attach] [stage] [hollow]

It serves real gRPC, with the specification's own compiled messages. All instances share STORE.
Each call that succeeds is a line of STORE/calls, and each that breaks a rule one of STORE/faults.
"""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

grpc = import_module("grpc")
json_format = import_module("google.protobuf.json_format")
message_factory = import_module("google.protobuf.message_factory")
unknown_fields = import_module("google.protobuf.unknown_fields")

STORE, NODE, FEATURES = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
LIBC = ctypes.CDLL(None, use_errno=True)
MS_BIND = 4096
SECRETS = {"password": "open-sesame-42"}

Fields = dict[str, Any]


class RefusedError(Exception):
    """With a gRPC code and a message."""


def note(file: str, line: str) -> None:
    with (STORE / file).open("a") as lines:
        lines.write(f"{line}\n")


def rule(holds: object, text: str) -> None:
    if not holds:
        note("faults", f"{NODE}: {text}")
        raise RefusedError("FAILED_PRECONDITION", text)


def authenticate(request: Fields) -> None:
    if request.get("secrets") != SECRETS:
        raise RefusedError(
            "PERMISSION_DENIED", f"wrong secrets {request.get('secrets')}"
        )


def data(request: Fields) -> Path:
    folder = STORE / "volumes" / str(request["volume_id"])
    if not folder.is_dir():
        raise RefusedError("NOT_FOUND", "there is no such volume")
    return folder


def marks(request: Fields, kind: str) -> list[str]:
    return [it.suffix[1:] for it in STORE.glob(f"{request['volume_id']}.{kind}.*")]


def mark(request: Fields, kind: str, node: str = NODE) -> Path:
    return STORE / f"{request['volume_id']}.{kind}.{node}"


def is_mounted(path: str) -> bool:
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


def bind(source: Path | str, target: str) -> None:
    if not is_mounted(target) and LIBC.mount(
        bytes(Path(source)), target.encode(), None, MS_BIND, None
    ):
        raise RefusedError("INTERNAL", os.strerror(ctypes.get_errno()))


def unbind(target: str) -> None:
    if is_mounted(target) and LIBC.umount(target.encode()):
        raise RefusedError("INTERNAL", os.strerror(ctypes.get_errno()))


def check_use(request: Fields) -> None:
    authenticate(request)
    capability = request["volume_capability"]
    rule(
        "mount" in capability and capability["access_mode"]["mode"],
        "the capability is not whole",
    )
    rule(request["volume_context"], "the volume's context is not passed on")


def check_attached(request: Fields) -> None:
    if "attach" in FEATURES:
        rule(NODE in marks(request, "attached"), "it is not attached")
        rule(
            request["publish_context"] == {"device": NODE},
            "the publish context is another's",
        )


def listed(case: str, names: list[str]) -> Fields:
    return {"capabilities": [{case: {"type": name}} for name in names]}


def create(request: Fields) -> Fields:
    authenticate(request)
    rule(request["volume_capabilities"], "a new volume needs capabilities")
    name = f"id-{request['name']}"
    (STORE / "volumes" / name).mkdir(parents=True, exist_ok=True)
    (STORE / "created").write_text(repr({**request, "secrets": None}))
    size = request.get("capacity_range", {}).get("required_bytes", 0)
    return {
        "volume": {
            "volume_id": name,
            "capacity_bytes": size,
            "volume_context": {"made": "here"},
        }
    }


def validate(request: Fields) -> Fields:
    data(request)
    return {"confirmed": {"volume_capabilities": request["volume_capabilities"]}}


def delete(request: Fields) -> Fields:
    authenticate(request)
    rule(
        not marks(request, "attached") + marks(request, "published"),
        "it is deleted in use",
    )
    shutil.rmtree(STORE / "volumes" / request["volume_id"], ignore_errors=True)
    return {}


def attach(request: Fields) -> Fields:
    check_use(request)
    node, mode = request["node_id"], request["volume_capability"]["access_mode"]["mode"]
    rule(
        "MULTI" in mode or set(marks(request, "attached")) <= {node},
        "another node has it",
    )
    mark(request, "attached", node).touch()
    return {"publish_context": {"device": node}}


def detach(request: Fields) -> Fields:
    authenticate(request)
    node = request["node_id"]
    if node in marks(request, "staged") + marks(request, "published"):
        note("calls", f"forced off {node}")
    mark(request, "attached", node).unlink(missing_ok=True)
    return {}


def stage(request: Fields) -> Fields:
    check_use(request)
    check_attached(request)
    rule(
        Path(request["staging_target_path"]).is_dir(),
        "the caller makes the staging folder",
    )
    bind(data(request), request["staging_target_path"])
    mark(request, "staged").touch()
    return {}


def unstage(request: Fields) -> Fields:
    rule(NODE not in marks(request, "published"), "it is unstaged while published")
    unbind(request["staging_target_path"])
    mark(request, "staged").unlink(missing_ok=True)
    return {}


def publish(request: Fields) -> Fields:
    check_use(request)
    check_attached(request)
    staged, target = request.get("staging_target_path"), Path(request["target_path"])
    rule(
        bool(staged and is_mounted(staged)) == ("stage" in FEATURES),
        "it is not staged as asked",
    )
    rule(target.parent.is_dir(), "the caller makes the target's parent")
    source = staged or data(request)
    target.mkdir(exist_ok=True)
    if "hollow" not in FEATURES:
        bind(source, str(target))
    mark(request, "published").touch()
    return {}


def unpublish(request: Fields) -> Fields:
    target = Path(request["target_path"])
    unbind(str(target))
    if target.exists():
        target.rmdir()
    mark(request, "published").unlink(missing_ok=True)
    return {}


CHANGES: dict[str, Callable[[Fields], Fields]] = {
    "CreateVolume": create,
    "ValidateVolumeCapabilities": validate,
    "DeleteVolume": delete,
    "ControllerPublishVolume": attach,
    "ControllerUnpublishVolume": detach,
    "NodeStageVolume": stage,
    "NodeUnstageVolume": unstage,
    "NodePublishVolume": publish,
    "NodeUnpublishVolume": unpublish,
}
FACTS: dict[str, Fields] = {
    "Probe": {"ready": True},
    "GetPluginCapabilities": listed("service", ["CONTROLLER_SERVICE"]),
    "ControllerGetCapabilities": listed(
        "rpc",
        ["CREATE_DELETE_VOLUME"]
        + ["PUBLISH_UNPUBLISH_VOLUME"] * ("attach" in FEATURES),
    ),
    "NodeGetCapabilities": listed(
        "rpc", ["STAGE_UNSTAGE_VOLUME"] * ("stage" in FEATURES)
    ),
    "NodeGetInfo": {
        "node_id": NODE,
        "accessible_topology": {"segments": {"rack": NODE}},
    },
}


def has_unknown_fields(message: Any) -> bool:
    values = [value for _, value in message.ListFields()]
    items = [item for value in values if hasattr(value, "add") for item in value]
    inner = [it for it in values + items if hasattr(it, "ListFields")]
    return len(unknown_fields.UnknownFieldSet(message)) > 0 or any(
        map(has_unknown_fields, inner)
    )


def handler(method: Any) -> Any:
    def answer(request: Any, context: Any) -> Any:
        try:
            rule(
                not has_unknown_fields(request),
                f"{method.name} has fields that CSI lacks",
            )
            if method.name in FACTS:
                reply = FACTS[method.name]
            else:
                fields = json_format.MessageToDict(
                    request, preserving_proto_field_name=True
                )
                reply = CHANGES[method.name](fields)
                note(
                    "calls",
                    f"{method.name} {fields.get('node_id', NODE * ('Node' in method.name))}".strip(),
                )
        except RefusedError as refusal:
            context.abort(grpc.StatusCode[refusal.args[0]], refusal.args[1])
        return json_format.ParseDict(
            reply, message_factory.GetMessageClass(method.output_type)()
        )

    return grpc.unary_unary_rpc_method_handler(
        answer,
        message_factory.GetMessageClass(method.input_type).FromString,
        lambda reply: reply.SerializeToString(),
    )


def main() -> None:
    for needed in ("descriptor", "timestamp", "wrappers"):
        import_module(f"google.protobuf.{needed}_pb2")
    compiled = (Path(os.environ["PYTHONPATH"]) / "csi.descriptor").read_bytes()
    specification = (
        import_module("google.protobuf.descriptor_pool")
        .Default()
        .AddSerializedFile(compiled)
    )
    server = grpc.server(ThreadPoolExecutor(4))
    for service in specification.services_by_name.values():
        served = {
            it.name: handler(it) for it in service.methods if it.name in CHANGES | FACTS
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, served)]
        )
    server.add_insecure_port(os.environ["CSI_ENDPOINT"])
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
