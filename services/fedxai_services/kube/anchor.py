"""A ledger's anchor in a ConfigMap, which no backup of the client's volume takes back in time."""

from base64 import b64decode, b64encode
from http import HTTPStatus

from fedxai_services.kube.api import ApiError, Namespace


class ConfigMapAnchor:
    """The client makes the ConfigMap itself. Helm and Argo CD know nothing of it, so that no
    upgrade, rollback, sync or uninstall can reset it."""

    def __init__(self, namespace: Namespace, name: str) -> None:
        self._namespace, self._name = namespace, name
        self._version: str | None = None

    def read(self) -> bytes | None:
        found = self._namespace.config_map(self._name)
        self._version = found["metadata"]["resourceVersion"] if found else None
        return b64decode(found.get("binaryData", {}).get("entry", "")) if found else None

    def write(self, entry: bytes) -> None:
        """Given the version that was last seen, Kubernetes refuses to overwrite a newer one."""
        fields = {
            "metadata": {"resourceVersion": self._version} if self._version else {},
            "binaryData": {"entry": b64encode(entry).decode()},
        }
        try:
            written = self._namespace.apply_config_map(self._name, fields)
        except ApiError as error:
            # A write whose reply was lost is sent again, and conflicts with itself.
            found = error.status == HTTPStatus.CONFLICT and self._namespace.config_map(self._name)
            if not found or found.get("binaryData") != fields["binaryData"]:
                raise
            written = found
        self._version = written["metadata"]["resourceVersion"]
