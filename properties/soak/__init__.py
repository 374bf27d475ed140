"""soak: what goes wrong only in a long run."""

from opfuzz.properties.soak import kernel, training

PROPERTIES = [kernel.SOAK, training.SOAK]
