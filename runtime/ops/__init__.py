"""The Python side of a generated package: shapes, references and torch's registries.

Wheels vendor this folder, so it imports only torch, the standard library,
`runtime.dtypes` and, in `package.py`, `runtime.native` and `runtime.build.errors`.
"""
