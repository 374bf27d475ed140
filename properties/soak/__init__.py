"""soak: what goes wrong only in a long run."""

from opfuzz.properties.soak import kernel

PROPERTIES = [kernel.SOAK]
