"""Bytecode in, version-free instructions and resume functions out."""
