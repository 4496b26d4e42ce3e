"""Writes the operations that a network performs as an ONNX graph. It needs the `export` extra.

jax2onnx is not used: its recent releases need an older Orbax than this package, and the others an older JAX.
"""
