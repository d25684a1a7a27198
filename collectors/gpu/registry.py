"""Every GPU vendor. To add one, write its file and name its class here."""

from pkgutil import resolve_name

from hwmon.collectors.gpu.card import Vendor

# Cards are numbered in this order, so that NVIDIA's have the numbers that nvidia-smi shows.
CLASSES = (
    "nvidia:Nvidia",
    "amd:Amd",
)

VENDORS: tuple[type[Vendor], ...] = tuple(
    resolve_name(f"hwmon.collectors.gpu.{name}") for name in CLASSES
)
