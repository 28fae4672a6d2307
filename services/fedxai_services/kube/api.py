"""The Kubernetes API of one namespace. Objects go in and out as plain JSON."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import kubernetes
import urllib3

from fedxai_core.errors import FedxaiError

Object = dict[str, Any]

GROUP, VERSION = "fedxai.io", "v1alpha1"
TRAINING_JOB = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "TrainingJob"}

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CALL_SECONDS = 10
_WATCH_SECONDS = 300


class ApiError(FedxaiError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def kept(release: str) -> Object:
    """Metadata for what outlives a release. Argo CD would prune it for the standard label."""
    return {"labels": {"fedxai.io/release": release}}


def _named(name: str, fields: Object) -> Object:
    return fields | {"metadata": {"name": name, **fields.get("metadata", {})}}


@contextmanager
def _translating(what: str) -> Iterator[None]:
    try:
        yield
    except kubernetes.client.ApiException as error:
        details = str(error.body or error.reason)[:500]
        raise ApiError(f"Kubernetes refused {what}: {details}", error.status or 0) from None
    except urllib3.exceptions.HTTPError as error:
        raise ApiError(f"cannot reach the Kubernetes API: {error}") from None


class Namespace:
    """Every call may be repeated safely. The default `retries` wait out about half a minute."""

    def __init__(self, name: str, configuration: Any, retries: int = 10) -> None:
        configuration.retries = urllib3.Retry(
            retries,
            allowed_methods=None,
            status_forcelist=(429, 500, 502, 503, 504),
            raise_on_status=False,
            backoff_factor=0.25,
            backoff_max=5,
        )
        # A proxy for reaching the aggregator is none for the cluster's own API.
        configuration.proxy = None
        self.name, self._client = name, kubernetes.client.ApiClient(configuration)
        self._core = kubernetes.client.CoreV1Api(self._client)
        self._custom = kubernetes.client.CustomObjectsApi(self._client)
        self._jobs = GROUP, VERSION, name, "trainingjobs"

    @classmethod
    def of_pod(cls, **options: int) -> Self:
        configuration = kubernetes.client.Configuration()
        try:
            kubernetes.config.load_incluster_config(configuration)
        except kubernetes.config.ConfigException as error:
            raise FedxaiError(f"this needs a pod with a service account token: {error}") from None
        return cls(_NAMESPACE_FILE.read_text(), configuration, **options)

    def _call(self, call: Callable[..., Any], *args: Any, unless: int = -1, **options: Any) -> Any:
        """None if the answer has the status `unless`."""
        try:
            with _translating(call.__name__):
                answer = call(*args, _request_timeout=_CALL_SECONDS, **options)
        except ApiError as error:
            if error.status == unless:
                return None
            raise
        return self._client.sanitize_for_serialization(answer)

    def _read(self, call: Callable[..., Any], name: str) -> Object | None:
        found: Object | None = self._call(call, name, self.name, unless=HTTPStatus.NOT_FOUND)
        return found

    def _apply(self, call: Callable[..., Any], kind: str, name: str, fields: Object) -> Object:
        """Creates or updates. Unlike a plain `create`, a Role can allow it for one name alone."""
        body = {"apiVersion": "v1", "kind": kind, **_named(name, fields)}
        how: Object = {"field_manager": "fedxai", "_content_type": "application/apply-patch+yaml"}
        written: Object = self._call(call, name, self.name, body, force=True, **how)
        return written

    def config_map(self, name: str) -> Object | None:
        return self._read(self._core.read_namespaced_config_map, name)

    def apply_config_map(self, name: str, fields: Object) -> Object:
        return self._apply(self._core.patch_namespaced_config_map, "ConfigMap", name, fields)

    def secret(self, name: str) -> Object | None:
        return self._read(self._core.read_namespaced_secret, name)

    def apply_secret(self, name: str, fields: Object) -> Object:
        return self._apply(self._core.patch_namespaced_secret, "Secret", name, fields)

    def create_event(self, name: str, fields: Object) -> None:
        """One that has this name already is left as it is."""
        create = self._core.create_namespaced_event
        self._call(create, self.name, _named(name, fields), unless=HTTPStatus.CONFLICT)

    def training_jobs(self) -> list[Object]:
        return list(self._call(self._custom.list_namespaced_custom_object, *self._jobs)["items"])

    def create_training_job(self, name: str, spec: Object) -> None:
        """One that has this name already is left as it is. A key that the server does not know is
        an error: dropping a misspelt `epsilon` would spend the default."""
        self._call(
            self._custom.create_namespaced_custom_object,
            *self._jobs,
            TRAINING_JOB | _named(name, {"spec": spec}),
            field_validation="Strict",
            unless=HTTPStatus.CONFLICT,
        )

    def set_status(self, job: Object, status: Object) -> None:
        """Raises if the TrainingJob has been replaced by another of its name."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": job["metadata"]["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        self._call(
            self._custom.patch_namespaced_custom_object_status,
            *self._jobs,
            job["metadata"]["name"],
            patch,
            _content_type="application/json-patch+json",
            unless=HTTPStatus.NOT_FOUND,
        )

    def changes(self) -> Iterator[Object]:
        """Yields for each TrainingJob, then for each change, and ends after some minutes."""
        with _translating("a watch"):
            yield from kubernetes.watch.Watch().stream(
                self._custom.list_namespaced_custom_object,
                *self._jobs,
                # "Any version". Asked for the newest, a server whose cache lags refuses to watch.
                resource_version="0",
                timeout_seconds=_WATCH_SECONDS,
                _request_timeout=(_CALL_SECONDS, _WATCH_SECONDS + _CALL_SECONDS),
            )
