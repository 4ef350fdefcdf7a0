"""The one map from failures to gRPC statuses."""

from typing import Any, NoReturn

import grpc
import structlog
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from lockyard.v1 import common_pb2

from ..core.errors import Failure, Reason
from .views import claim_view, number

Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()

_CODES = {
    Reason.BUSY: grpc.StatusCode.ABORTED,
    Reason.LEASE_LOST: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.DEADLOCK: grpc.StatusCode.ABORTED,
    Reason.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Reason.INVALID_ARGUMENT: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Reason.PERMISSION_DENIED: grpc.StatusCode.PERMISSION_DENIED,
    Reason.LIMIT_EXCEEDED: grpc.StatusCode.RESOURCE_EXHAUSTED,
}

# A status travels in trailers, which clients may refuse beyond 8 KB. The message is there three
# times, once percent-encoded and twice in base64.
_MESSAGE_BYTES = 800
_DETAIL_BYTES = 2400


class Unauthenticated(Failure):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.PERMISSION_DENIED, message)


def error_view(failure: Failure) -> common_pb2.Error:
    holders = map(claim_view, failure.holders)
    return common_pb2.Error(reason=number(failure.reason), message=failure.message, holders=holders)


async def abort(context: Context, error: Exception) -> NoReturn:
    if not isinstance(error, Failure):
        # gRPC would send the exception's text to the caller.
        log.error("a request failed", exc_info=error)
        await context.abort(grpc.StatusCode.INTERNAL, "the server had an internal error")
    view = error_view(error)
    if len(encoded := view.message.encode()) > _MESSAGE_BYTES:
        view.message = encoded[:_MESSAGE_BYTES].decode(errors="ignore") + "..."
    while view.ByteSize() > _DETAIL_BYTES:
        del view.holders[-1]
    code = _CODES[error.reason]
    if isinstance(error, Unauthenticated):
        code = grpc.StatusCode.UNAUTHENTICATED
    status = Status(code=code.value[0], message=view.message)
    status.details.add().Pack(ErrorInfo(reason=error.reason.name, domain="lockyard"))
    status.details.add().Pack(view)
    await context.abort(
        code, view.message, (("grpc-status-details-bin", status.SerializeToString()),)
    )
