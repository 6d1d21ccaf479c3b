"""The storage client's errors, each as one line of cause and remedy."""

from contextlib import suppress

from google.api_core import exceptions as api
from google.auth import exceptions as auth
from google.cloud.storage.exceptions import DataCorruption

_LOG_IN = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."
_AGAIN = "Run the same command again: it carries on."


def explain(error: BaseException, bucket: str, action: str, anonymous: bool) -> str:
    match error:
        case api.Unauthorized() | api.Forbidden() | auth.InvalidOperation() if anonymous:
            return f"gs://{bucket} is not open to the public. Leave out --anonymous."
        case api.BadRequest() if "requester pays" in _sentence(error).lower():
            return f"gs://{bucket} charges whoever reads it. Give --billing-project with a project of yours."
        case api.Forbidden() if "serviceusage.services.use" in _sentence(error):
            return (
                f"Permission denied ({_sentence(error)}). "
                "This needs roles/serviceusage.serviceUsageConsumer on the project that is billed."
            )
        case auth.DefaultCredentialsError():
            public = "" if action in ("write", "delete") else " Public sources need none, with --anonymous."
            return (
                f"No usable Google Cloud credentials ({_sentence(error).split('. ')[0]}). {_LOG_IN}{public}"
            )
        case auth.RefreshError() | api.Unauthorized():
            return f"Google Cloud refused the credentials ({_sentence(error)}). {_LOG_IN}"
        case api.Forbidden():
            role = "objectViewer" if action in ("read", "list") else "objectUser"
            return (
                f"Permission denied ({_sentence(error)}). This needs roles/storage.{role} on gs://{bucket}."
            )
        case api.NotFound():  # Callers deal with a missing object themselves.
            return f"There is no bucket gs://{bucket}. Check its name, or create it."
        case api.RetryError(cause=OSError() | auth.TransportError() as last):
            return f"GCS cannot be reached ({type(last).__name__}). Check the network. {_AGAIN}"
        case api.RetryError(cause=last):
            status = getattr(getattr(last, "response", None), "status_code", type(last).__name__)
            return f"GCS kept failing ({status}: {_sentence(last)}). {_AGAIN}"
        case DataCorruption():
            return f"The bytes were damaged on the way, and their checksum is wrong. {_AGAIN}"
        case _:
            return f"{_sentence(error)}."


def _sentence(error: BaseException) -> str:
    """The server's own words where there are any: the client's add the URL, which may hold a secret."""
    text = str(error.args[0] if error.args else type(error).__name__)
    response = getattr(error, "response", None)
    if response is not None:
        text = response.text or response.reason or ""
        with suppress(ValueError, KeyError, TypeError):
            text = response.json()["error"]["message"]
    return " ".join(text.split())[:400].rstrip(".")
