"""The Marketplace images that Batch says it supports."""

from starlette.responses import Response

from ..wire import Json
from .call import Call

_HPC = ["DockerCompatible", "IntelMPIRuntimeInstalled", "SupportsRDMAOnly"]

# Each image with its node agent, and the fields that Batch gives for some images only.
_IMAGES: dict[str, tuple[str, Json]] = {
    "almalinux/almalinux/9-gen1": ("el 9", {}),
    "canonical/0001-com-ubuntu-server-jammy/22_04-lts": ("ubuntu 22.04", {}),
    "canonical/ubuntu-24_04-lts/server": ("ubuntu 24.04", {"capabilities": ["Generation2VMImage"]}),
    "microsoft-dsvm/ubuntu-hpc/2204": (
        "ubuntu 22.04",
        {"capabilities": _HPC, "verificationType": "unverified"},
    ),
    "microsoft-dsvm/ubuntu-hpc/2404": ("ubuntu 24.04", {"capabilities": _HPC}),
}


def list_images(call: Call) -> Response:
    images = {name: _image_view(name, agent, extra) for name, (agent, extra) in _IMAGES.items()}
    return call.page("supportedimages", images, dict, ("osType", "verificationType"))


def _image_view(name: str, agent: str, extra: Json) -> Json:
    publisher, offer, sku = name.split("/")
    return {
        "imageReference": {"publisher": publisher, "offer": offer, "sku": sku, "version": "latest"},
        "verificationType": "verified",
        "nodeAgentSKUId": f"batch.node.{agent}",
        "osType": "linux",
        **extra,
    }
