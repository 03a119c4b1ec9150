"""An error as Batch words it: a generic message, with the property and the reason only in `values`."""

import uuid

from ..wire import ApiError, Json, iso_time

_METADATA = (
    "https://batch.azure.invalid/$metadata#Microsoft.Azure.Batch.Protocol.Entities.Container.errors/@Element"
)
_MESSAGES = {
    "InvalidPropertyValue": "The value provided for one of the properties in the request body is invalid.",
    "MissingRequiredProperty": "A required property was not specified in the request body.",
    "InvalidQueryParameterValue": "Value for one of the query parameters specified in the request URI is invalid.",
    "InvalidRequestBody": "The specified Request Body is not syntactically valid.",
    "AutoScalingFormulaSyntaxError": "The specified auto-scaling formula has a syntax error.",
    "AutoScalingFormulaEvaluationError": "The specified auto-scaling formula has evaluation error",
    "InsufficientSampleData": "Autoscale evaluation failed due to insufficient sample data",
}


def message_for(code: str, otherwise: str) -> str:
    return _MESSAGES.get(code, otherwise)


def error_body(error: ApiError) -> Json:
    message = message_for(error.code, error.message) if error.values else error.message
    body: Json = {
        "code": error.code,
        "message": {"lang": "en-US", "value": f"{message}\nRequestId:{uuid.uuid4()}\nTime:{iso_time()}"},
    }
    return {**body, "values": error.values} if error.values else body


def error_reply(error: ApiError) -> Json:
    return {"odata.metadata": _METADATA, **error_body(error)}
