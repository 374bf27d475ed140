"""Catalogue ops as TFLite builtins, in float32."""
