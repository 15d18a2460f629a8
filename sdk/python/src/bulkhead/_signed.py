"""Checks that a list of tools is what its tenant accepted."""

from __future__ import annotations

import base64
import hashlib
import json
from typing import Any

from ._models import BulkheadError

SIGN_TOOLS = {"Bulkhead-Sign-Tools": "1"}
"""The header that has Bulkhead sign each list of tools. Give it to your MCP client."""

_FIELDS = {"name", "title", "description", "inputschema", "outputschema", "annotations"}
_ANNOTATIONS = {"title", "readonlyhint", "destructivehint", "idempotenthint", "openworldhint"}


def _covered(fields: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name.lower() in names and value is not None}


def verify_tools(result: Any, public_key: str) -> None:
    """Raise unless each tool of a tools/list result is signed with the tenant's key. It needs bulkhead[signed]."""
    import jwt
    import rfc8785

    if hasattr(result, "model_dump"):  # As the official client returns it.
        result = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    signature = (result.get("_meta") or {}).get("bulkhead/signature")
    if not signature:
        raise BulkheadError("The list of tools is not signed. Send the header SIGN_TOOLS.", "bad_signature")
    try:
        key = jwt.PyJWK({"kty": "OKP", "crv": "Ed25519", "x": public_key.strip()}).key
        token = jwt.PyJWS().decode_complete(signature, key, algorithms=["EdDSA"])
    except jwt.PyJWTError as error:
        raise BulkheadError(f"The list of tools was not signed with that key: {error}", "bad_signature") from error
    vouched = set(json.loads(token["payload"])["tools"] if token["header"].get("typ") == "tools+jwt" else [])
    # Canonical JSON takes every number for a float.
    for tool in json.loads(json.dumps(result["tools"]), parse_int=float):
        fields = _covered(tool, _FIELDS)
        if isinstance(fields.get("annotations"), dict):
            fields["annotations"] = _covered(fields["annotations"], _ANNOTATIONS)
        digest = base64.urlsafe_b64encode(hashlib.sha256(rfc8785.dumps(fields)).digest()).decode().rstrip("=")
        if digest not in vouched:
            raise BulkheadError(f"The tool {tool.get('name')!r} is not as it was accepted and signed.", "bad_signature")
